# shellcheck shell=bash
# Sourced after packages.sh: the peers that `scripts/test --full` adds. Each is kept in the cache.

# shellcheck source=scripts/release.sh disable=SC2154  # packages.sh sets root.
source "$root/scripts/release.sh"

need_conda() {
    # shellcheck disable=SC2154
    [[ -x $cache/conda/bin/conda ]] ||
        micromamba create --yes --quiet --prefix "$cache/conda" --channel conda-forge conda >&2
    export DLAUNCH_TEST_CONDA=$cache/conda/condabin/conda
}

need_intel_mpi() {
    [[ $(uname -m) == x86_64 ]] || return 0
    # shellcheck disable=SC2154  # packages.sh sets cache.
    [[ -x $cache/intel-mpi/bin/mpiexec.hydra ]] ||
        micromamba create --yes --quiet --prefix "$cache/intel-mpi" --channel conda-forge impi_rt >&2
    export DLAUNCH_TEST_INTEL_MPI=$cache/intel-mpi
}

# Debian has Open MPI 4 and MPICH 4.
need_newest_mpis() {
    local name
    for name in openmpi mpich; do
        [[ -x $cache/$name-5/bin/mpicc ]] ||
            micromamba create --yes --quiet --prefix "$cache/$name-5" --channel conda-forge "$name=5" >&2
    done
    export DLAUNCH_TEST_OPENMPI_5=$cache/openmpi-5 DLAUNCH_TEST_MPICH_5=$cache/mpich-5
}

need_frameworks() {
    need_venv jax 'jax==0.10.*'
    need_venv tensorflow 'tensorflow-cpu==2.22.*'
    export DLAUNCH_TEST_JAX=$cache/jax/bin/python DLAUNCH_TEST_TENSORFLOW=$cache/tensorflow/bin/python
}

debian_mirror() {
    apt-get update -qq >&2
    # shellcheck disable=SC2016  # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sort -u | sed -n 1p
}

# A small Debian of this machine's release, in which systemd is PID 1 and logind sees logins.
need_systemd() {
    need mmdebstrap systemd-container
    cached systemd-machine bootstrap_systemd
    export DLAUNCH_TEST_SYSTEMD=$cache/systemd-machine
}

bootstrap_systemd() {
    # shellcheck source=/dev/null
    mmdebstrap --quiet --variant=essential --include=systemd,dbus,procps,libspdlog1.10,libsqlite3-0 \
        --include=libpam-systemd,dbus-user-session \
        "$(source /etc/os-release && echo "$VERSION_CODENAME")" . "$(debian_mirror)"
}

# The Slurm of Debian forky, as a layer for scripts/testcluster. Delete the folder to get a later one.
need_newest_slurm() {
    need patchelf attr
    cached newest-slurm unpack_newest_slurm
    export DLAUNCH_TEST_NEWEST_SLURM=$cache/newest-slurm
}

unpack_newest_slurm() {
    # apt gets lists and a status of its own, so it fetches all that Slurm needs and changes nothing on this machine.
    local apt=(apt-get -qq -o "Dir::State=$PWD/apt" -o "Dir::State::status=$PWD/apt/status" -o "Dir::Cache=$PWD/apt"
        -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null -o APT::Sandbox::User=root)
    mkdir -p apt/{lists,archives}/partial
    touch apt/status
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) forky main" >apt/sources.list
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends slurmd slurmctld slurm-client

    local package program loader system libraries=/usr/lib/newest-slurm
    system=/usr/lib/$(gcc -print-multiarch)
    for package in apt/archives/slurm*.deb; do dpkg-deb --extract "$package" .; done
    for package in apt/archives/{lib,zlib}*.deb; do dpkg-deb --extract "$package" apt/libraries; done
    # Only Slurm's programs load that suite's libraries, its libc among them.
    mv "apt/libraries$system" ".$libraries"
    for program in usr/{bin,sbin}/*; do
        loader=$(patchelf --print-interpreter "$program")
        patchelf --set-interpreter "$libraries/${loader##*/}" "$program"
        patchelf --force-rpath --set-rpath "$system/slurm-wlm:$libraries" "$program"
    done
    setfattr --name trusted.overlay.opaque --value y ".$system/slurm-wlm" # Hides the installed Slurm's plugins.
    rm -r apt
}

# A control plane, without nodes.
need_kubernetes() {
    [[ -x $cache/kubernetes/bin/kube-apiserver ]] ||
        micromamba create --yes --quiet --prefix "$cache/kubernetes" --channel conda-forge kubernetes-server \
            kubernetes-client etcd >&2
    export DLAUNCH_TEST_KUBERNETES=$cache/kubernetes
}

# PyTorch 2.16, which conda-forge lacks. Its wheel links CUDA even for work on the CPU, and so takes 5.5 GB.
need_newest_torch() {
    local folder=$cache/torch-2.16
    if [[ ! -x $folder/bin/torchrun ]]; then
        need python3-venv
        /usr/bin/python3 -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet --no-cache-dir --no-compile --only-binary :all: torch==2.16.0 numpy >&2
    fi
    export DLAUNCH_TEST_NEWEST_TORCH=$folder/bin/python
}

# The first PyTorch whose Flight Recorder serves Gloo.
need_torch_2_8() {
    [[ -x $cache/torch-2.8/bin/torchrun ]] ||
        micromamba create --yes --quiet --prefix "$cache/torch-2.8" --channel conda-forge 'pytorch=2.8.0=cpu*' numpy >&2
    export DLAUNCH_TEST_TORCH_2_8=$cache/torch-2.8/bin/python
}

need_heavy_peers() {
    need_intel_mpi
    need_newest_mpis
    need_frameworks
    need_apptainer
    need_conda
    need_release
    need_newest_torch
    need_torch_2_8
    need_transformers
    need_wheel
    if ((EUID == 0)); then # Their tests need root too.
        need_grid_engine
        need_systemd
        need_newest_slurm
        need_kubernetes
    fi
    export DLAUNCH_TEST_FULL=1
}
