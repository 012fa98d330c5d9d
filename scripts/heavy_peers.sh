# shellcheck shell=bash
# Sourced after packages.sh: the peers that `scripts/test --full` adds. Each is kept in the cache.

# shellcheck source=scripts/release.sh disable=SC2154  # packages.sh sets root.
source "$root/scripts/release.sh"

need_heavy_peers() {
    need_release
    export DLAUNCH_TEST_FULL=1
}
