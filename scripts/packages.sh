# shellcheck shell=bash
# Sourced by the other scripts: what each needs from Debian or Ubuntu, and how to get it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${DLAUNCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dlaunch}
export root cache

is_installed() { [[ $(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Debian 12 and Ubuntu 23.x default to Boost 1.74 and offer 1.81 under its own name.
boost_package() {
    local header=/usr/include/boost/version.hpp
    if [[ -f $header ]] && (($(awk '$1 == "#define" && $2 == "BOOST_VERSION" { print $3 }' "$header") >= 108100)); then
        return
    elif grep -qE '^VERSION_CODENAME=(bookworm|lunar|mantic)$' /etc/os-release; then
        echo libboost1.81-dev
    else
        echo libboost-dev
    fi
}

# need PACKAGE...: as root, install those that are missing; otherwise name them and fail.
need() {
    command -v dpkg-query >/dev/null || return 0 # Elsewhere, CMake says what it cannot find.
    local package missing=()
    for package in "$@"; do is_installed "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        echo "Some packages are missing. Install them, or ask an administrator to:" >&2
        echo "  sudo apt-get install ${missing[*]}" >&2
        return 1
    fi
    echo "Installing ${missing[*]}" >&2
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >&2
}

# shellcheck disable=SC2207  # One word or none.
build_packages=(g++ ccache cmake ninja-build $(boost_package) libcli11-dev libspdlog-dev nlohmann-json3-dev libssl-dev
    libhwloc-dev libsqlite3-dev libsystemd-dev)
test_packages=(openssl catch2 python3-pytest python3-pytest-xdist tmux elfutils gdb git zsh man-db file dpkg-dev procps
    strace)
# Real peers of the cluster tests, which need root. These packages start services, so only CI installs them.
cluster_packages=(iproute2 nftables openssh-server munge slurmctld slurmd slurm-client mpich libmpich-dev
    openmpi-bin libopenmpi-dev systemd prometheus bubblewrap environment-modules rsync tcsh fish busybox chromium
    etcd-server etcd-client)
sanitizer_packages=(clang-19 libclang-rt-19-dev llvm-19)
export build_packages test_packages cluster_packages sanitizer_packages

# [only=TARGET] build PRESET [CMAKE_OPTION...]: configure and build, with progress on standard error.
build() {
    local preset=$1 strict=OFF
    [[ -z ${CI:-} ]] || strict=ON
    (
        cd "$root" &&
            cmake --preset "$preset" --log-level=WARNING -DDLAUNCH_WERROR=$strict "${@:2}" >/dev/null &&
            cmake --build --preset "$preset" --target "${only:-all}" --parallel "$(nproc)" |
            sed '/^ninja: no work to do/d'
    ) >&2
}

# Real peers that Debian lacks, from conda-forge: a current PyTorch with what is used beside it, and the oldest
# Python that --preload and the API support, and a notebook's kernel.
need_python_peers() {
    if [[ ! -x $cache/torch/bin/py-spy || ! -x $cache/torch/bin/accelerate ]]; then
        rm -rf "$cache/torch"
        micromamba create --yes --quiet --prefix "$cache/torch" --channel conda-forge 'pytorch=2.14.1=cpu*' numpy \
            py-spy lightning accelerate tqdm >&2
    fi
    [[ -x $cache/python3.8/bin/python ]] ||
        micromamba create --yes --quiet --prefix "$cache/python3.8" --channel conda-forge python=3.8 >&2
    [[ -x $cache/notebook/bin/ipython ]] ||
        micromamba create --yes --quiet --prefix "$cache/notebook" --channel conda-forge python=3.12 ipykernel >&2
    export DLAUNCH_TEST_PYTHON=$cache/torch/bin/python DLAUNCH_TEST_OLDEST_PYTHON=$cache/python3.8/bin/python
    export DLAUNCH_TEST_NOTEBOOK_PYTHON=$cache/notebook/bin/python
    need_wheelhouse
    need_venv mpi4py 'mpi4py==4.1.*'
    export DLAUNCH_TEST_MPI4PY=$cache/mpi4py/bin/python
}

# need_venv NAME PACKAGE: a virtual environment in the cache, with that package from PyPI.
need_venv() {
    [[ ! -f $cache/$1/installed ]] || return 0
    need python3-venv
    /usr/bin/python3 -m venv --clear "$cache/$1"
    "$cache/$1/bin/pip" install --quiet --no-compile --only-binary :all: "$2" >&2
    touch "$cache/$1/installed"
}

# Hugging Face's Trainer, on top of the PyTorch and Accelerate of DLAUNCH_TEST_PYTHON.
need_transformers() {
    local folder=$cache/transformers
    if [[ ! -x $folder/bin/transformers ]]; then
        "$DLAUNCH_TEST_PYTHON" -m venv --clear --system-site-packages "$folder"
        "$folder/bin/pip" install --quiet --only-binary :all: 'transformers==5.27.*' >&2
    fi
    export DLAUNCH_TEST_TRANSFORMERS=$folder/bin/python
}

# What pip would fetch from PyPI to build and install dlaunch, so that no test has to ask an index.
need_wheelhouse() {
    need python3-pip python3-venv
    compgen -G "$cache/wheelhouse/scikit_build_core-*.whl" >/dev/null ||
        /usr/bin/python3 -m pip download --quiet --dest "$cache/wheelhouse" cloudpickle scikit-build-core >&2
    export DLAUNCH_TEST_WHEELHOUSE=$cache/wheelhouse
}

# The wheel of this tree, and the glibc 2.17 that it was built against.
need_wheel() {
    need_wheelhouse
    DLAUNCH_TEST_WHEEL=$("$root/scripts/wheel")
    DLAUNCH_TEST_OLD_GLIBC=$(echo "$cache"/wheel-tools/*-conda-linux-gnu/sysroot/lib64)
    export DLAUNCH_TEST_WHEEL DLAUNCH_TEST_OLD_GLIBC
}

# cached NAME COMMAND...: unless $cache/NAME is there, have COMMAND fill its working directory, which then becomes it.
cached() {
    local folder=$cache/$1
    mkdir -p "$cache"
    (
        flock 9 # Checkouts share the cache.
        [[ ! -d $folder ]] || exit 0
        rm -rf --one-file-system "$folder.partial"
        mkdir "$folder.partial"
        cd "$folder.partial" || exit
        "${@:2}"
        mv "$folder.partial" "$folder"
    ) 9>"$folder.lock" >&2
}

# Grid Engine is only unpacked, as a layer for scripts/testcluster. Installed, it would bring a mail server along, and
# put its qsub and qrsh in every test's PATH.
need_grid_engine() {
    need libjemalloc2 libhwloc15 libmunge2 libtirpc3 libdb5.3
    cached grid-engine unpack_grid_engine
    export DLAUNCH_TEST_GRID_ENGINE=$cache/grid-engine
}

unpack_grid_engine() {
    local package
    apt-get update -qq
    apt-get download -qq -o APT::Sandbox::User=root gridengine-{common,client,exec,master}
    for package in *.deb; do dpkg-deb --extract "$package" .; done
    rm ./*.deb
}

need_apptainer() {
    [[ -x $cache/apptainer/bin/apptainer ]] ||
        micromamba create --yes --quiet --prefix "$cache/apptainer" --channel conda-forge apptainer=1.4.5 >&2
    export DLAUNCH_TEST_APPTAINER=$cache/apptainer/bin/apptainer
}
