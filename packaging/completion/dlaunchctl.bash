# shellcheck shell=bash
_dlaunchctl() {
    local command=() word choices
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == -* || ${#command[@]} -gt 1 || (${#command[@]} == 1 && ${command[0]} != kv) ]] || command+=("$word")
    done
    if [[ $2 == -* ]]; then
        choices=$("$1" "${command[@]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+')
    elif ((${#command[@]} == 0)); then
        choices='jobs status stacks history evict restart stop logs attach doctor kv barrier keygen'
    elif [[ ${command[*]} == kv ]]; then
        choices='set get add wait delete list'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$2")
}
complete -o default -F _dlaunchctl dlaunchctl
