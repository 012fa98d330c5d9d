# shellcheck shell=dash disable=SC2154
# Runs dlaunch, with this script's arguments, on a host that lacks it. The launcher feeds it to `sh -s` over ssh, after
# setting marker, hash, size and system. It must work in dash, bash and BusyBox.
#
# The launcher sends nothing until it is asked, because sh and head may read further than they need.

# The login's start-up files may have left a line unfinished.
say() { printf '\n%s%s\n' "$marker" "$1"; }

fail() {
    printf '\ndlaunch: %s\n' "$1" >&2
    exit 125
}

run() {
    umask "$login_umask"
    say ready
    exec "$@"
}

is_whole() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$hash  -" ]; }

# The helpers below return 1 and set `problem` if a folder will not do.

# Others can write to /tmp, so a folder must be this user's own, and not a link.
prepare() {
    problem=$(mkdir -p "$1" 2>&1) || return 1
    problem="$1 belongs to somebody else, or is a link"
    [ -O "$1" ] && [ ! -L "$1" ] || return 1
    problem=$(chmod 700 "$1" 2>&1) || return 1
    # Not sooner: over NFS, removing a copy would end a job that still runs it on another host.
    find "$1"/copy-* -prune -mtime +30 -exec rm -rf {} + 2>/dev/null
    problem=$(mktemp "$1/copy-incoming.XXXXXX" 2>&1) || return 1
    incoming=$problem
    problem="$1 does not allow programs (noexec)"
    chmod 700 "$incoming" && [ -x "$incoming" ]
}

receive() {
    say send
    # What cannot be written is still read, so that the next folder gets a fresh start.
    if ! problem=$(head -c "$size" | { cat 2>&1 >"$incoming" || { cat >/dev/null && false; }; }); then
        problem="$1: $problem"
        return 1
    fi
    is_whole "$incoming" || fail "the copy of dlaunch did not reach $host whole; try again"
}

# A whole copy is never replaced: over NFS, that would end the agent that runs it on another host. The rename is for a
# damaged one, and for file systems without links.
install_in() {
    copy=$1/copy-$hash/dlaunch
    problem=$(mkdir -p "$1/copy-$hash" 2>&1) || return 1
    ln "$incoming" "$copy" 2>/dev/null || { [ -x "$copy" ] && is_whole "$copy"; } ||
        problem=$(mv -f "$incoming" "$copy" 2>&1) || return 1
    rm -f "$incoming"
}

host=$(uname -n)
login_umask=$(umask)
umask 077
incoming=
trap 'rm -f "$incoming"' EXIT
trap 'exit 125' HUP INT PIPE TERM

# A dlaunch of the host's own is the way out where the launcher's cannot run.
own=$(command -v dlaunch)

if [ "$(uname -sm)" != "$system" ]; then
    [ -z "$own" ] || run "$own" "$@"
    fail "$host is $(uname -sm), and this dlaunch is for $system; install dlaunch there, in PATH"
fi
command -v sha256sum >/dev/null ||
    fail "$host has no sha256sum with which to check a copy of dlaunch; install coreutils there"

user=$(id -u)
folders="${XDG_CACHE_HOME:-$HOME/.cache}/dlaunch/copies
${TMPDIR:-/tmp}/dlaunch.$user
/var/tmp/dlaunch.$user
/dev/shm/dlaunch.$user"
IFS='
'

for folder in $folders; do
    copy=$folder/copy-$hash/dlaunch
    if [ -O "$folder" ] && [ ! -L "$folder" ] && [ -x "$copy" ] && is_whole "$copy"; then
        touch "$folder/copy-$hash" 2>/dev/null
        # A home may be shared with hosts that have other libraries.
        if "$copy" --version >/dev/null 2>&1 </dev/null; then run "$copy" "$@"; fi
    fi
done

problems=
for folder in $folders; do
    if prepare "$folder" && receive "$folder"; then
        if ! problem=$("$incoming" --version 2>&1 </dev/null); then
            rm -f "$incoming"
            [ -z "$own" ] || run "$own" "$@"
            printf '%s\n' "$problem" | head -n 3 >&2
            fail "this build of dlaunch cannot run on $host, whose C library or other libraries are older or missing;\
 launch with the dlaunch of the wheel, which needs only glibc 2.17, or install dlaunch there, in PATH"
        fi
        if install_in "$folder"; then run "$folder/copy-$hash/dlaunch" "$@"; fi
    fi
    rm -f "$incoming"
    problems="$problems
$problem"
done
fail "no folder on $host can take a copy of dlaunch; make room in one of these, or set XDG_CACHE_HOME there:$problems"
