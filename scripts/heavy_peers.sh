# shellcheck shell=bash
# Sourced after packages.sh: the peers that `scripts/test --full` adds. Each is kept in the cache.

# shellcheck source=scripts/release.sh disable=SC2154  # packages.sh sets root.
source "$root/scripts/release.sh"

need_intel_mpi() {
    [[ $(uname -m) == x86_64 ]] || return 0
    # shellcheck disable=SC2154  # packages.sh sets cache.
    [[ -x $cache/intel-mpi/bin/mpiexec.hydra ]] ||
        micromamba create --yes --quiet --prefix "$cache/intel-mpi" --channel conda-forge impi_rt >&2
    export DLAUNCH_TEST_INTEL_MPI=$cache/intel-mpi
}

need_heavy_peers() {
    need_intel_mpi
    need_release
    export DLAUNCH_TEST_FULL=1
}
