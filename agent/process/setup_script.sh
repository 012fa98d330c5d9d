# shellcheck shell=bash
# The script that runs --setup. It is compiled into dlaunch as text.
#
# Standard input is a socket to the agent. Records on it end with a zero byte. The agent sends each text of --setup, and
# then an empty record. SetupTranscript reads those that go back, by their first letter.

exec {__dlaunch_link}<&0 </dev/null
__dlaunch_tell() { printf '%s\0' "$@" >&"$__dlaunch_link"; }

# module, conda and their kin are functions that start-up files define, often for interactive shells alone. Reading
# those files takes time and resets PATH, so each function is only defined when it is first called.

__dlaunch_define_module() {
    local file files=("${MODULESHOME-}/init/bash")
    [[ -r ${files[0]} ]] || files=(/etc/profile.d/*.sh)
    # shellcheck source=/dev/null
    for file in "${files[@]}"; do source "$file"; done
}

# Takes those of the named variables that are unset here from an interactive shell, which `conda init` has prepared.
__dlaunch_ask_bashrc() {
    local name value
    # shellcheck disable=SC2016  # The inner shell expands them.
    local answer='for name; do printf "%s\0" "${!name-}"; done >&3'
    for name; do
        IFS= read -rd '' value && [[ $value && ! ${!name-} ]] && export "$name=$value"
    done < <("$BASH" -ic "$answer" bash "$@" 3>&1 >/dev/null 2>&1)
}

__dlaunch_define_conda() {
    local program
    if ! program=$(type -P conda); then
        [[ -x ${CONDA_EXE-} ]] || { unset CONDA_EXE && __dlaunch_ask_bashrc CONDA_EXE; }
        program=${CONDA_EXE-}
    fi
    # The file does what the hook prints, without starting Python.
    local file=${program%/*/*}/etc/profile.d/conda.sh
    if [[ -r $file ]]; then
        # shellcheck source=/dev/null
        source "$file"
    elif [[ $program ]]; then
        eval "$("$program" shell.bash hook)"
    fi
}

__dlaunch_define_mamba() {
    local program
    [[ -x ${MAMBA_EXE-} ]] || unset MAMBA_EXE
    [[ ${MAMBA_EXE-} && ${MAMBA_ROOT_PREFIX-} ]] || __dlaunch_ask_bashrc MAMBA_EXE MAMBA_ROOT_PREFIX
    program=$(type -P "$__dlaunch_wanted") || program=${MAMBA_EXE-}
    [[ ! $program ]] || eval "$("$program" shell hook --shell bash)"
}

# __dlaunch_define DEFINER NAME. Start-up files are not written for `set -eu`, which the text may have chosen.
__dlaunch_define() {
    local __dlaunch_flags=$- __dlaunch_wanted=$2
    unset -f "$2"
    set +u
    "$1" || true
    [[ $__dlaunch_flags != *u* ]] || set -u
    type "$2" &>/dev/null && return
    echo "$2: not found in PATH or through the shell's start-up files; first source the file that defines it" >&2
    return 127
}

# __dlaunch_define_on_demand DEFINER NAME...
__dlaunch_define_on_demand() {
    local name
    for name in "${@:2}"; do
        declare -F "$name" >/dev/null || eval "$name() { __dlaunch_define $1 $name && $name \"\$@\"; }"
    done
}

# __dlaunch_announce COMMAND LAST_ARGUMENT. Passing $_ last keeps it for the command.
__dlaunch_announce() {
    __dlaunch_previous=${__dlaunch_command-} __dlaunch_command=$1
    __dlaunch_tell "C$1"
}

# Ends the setup at a failed command of the text itself. `set -e` would also end it inside a function or a sourced file,
# where failures are commonly harmless.
__dlaunch_check() {
    ((${#BASH_SOURCE[@]} > __dlaunch_depth + 1)) && return
    # This trap was announced too: as the failed subshell, or else by whatever ran last inside the failed command.
    [[ $__dlaunch_command == '('* ]] || __dlaunch_tell "C$__dlaunch_previous"
    exit "$1"
}

__dlaunch_texts=()
while IFS= read -rd '' -u "$__dlaunch_link" __dlaunch_text && [[ $__dlaunch_text ]]; do
    __dlaunch_texts+=("$__dlaunch_text")
done

(
    # Scripts ask whether there is a `module`, so it must not appear on a host that has none.
    if [[ -r ${MODULESHOME-}/init/bash ]] || grep -qsi module /etc/profile.d/*.sh; then
        __dlaunch_define_on_demand __dlaunch_define_module module ml
    fi
    __dlaunch_define_on_demand __dlaunch_define_conda conda
    __dlaunch_define_on_demand __dlaunch_define_mamba mamba micromamba
    __dlaunch_limits=$(umask && ulimit -a)
    __dlaunch_depth=${#BASH_SOURCE[@]}

    trap '__dlaunch_check $?' ERR
    trap '{ __dlaunch_announce "$BASH_COMMAND" "$_"; } 2>/dev/null' DEBUG
    for __dlaunch_text in "${__dlaunch_texts[@]}"; do eval "$__dlaunch_text"; done
    { trap - DEBUG ERR && set +eux; } 2>/dev/null

    [[ $(umask && ulimit -a) == "$__dlaunch_limits" ]] || __dlaunch_tell L
    __dlaunch_tell "D$(pwd)" E
    /usr/bin/env -0 >&"$__dlaunch_link"
    __dlaunch_status=$?
    __dlaunch_tell ""
    exit "$__dlaunch_status"
)
__dlaunch_tell "X$?"

# This shell adopts what the text has left running, and so keeps it apart from the ranks until the job ends.
trap '' USR1 USR2
read -r -u "$__dlaunch_link"
