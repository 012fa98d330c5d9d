# shellcheck shell=bash
# Sourced after packages.sh: builds the last release from git's history, to test and measure beside this tree.

release_commit=8d703d4
# shellcheck disable=SC2154  # packages.sh sets cache and root.
release_folder=$cache/release-$release_commit

# need_release: build the release's dlaunch, dlaunchctl and rendezvousd, unless the cache has them, and name their
# folder in DLAUNCH_TEST_RELEASE. If that is set already, it stays.
need_release() {
    [[ -z ${DLAUNCH_TEST_RELEASE:-} ]] || return 0
    mkdir -p "$release_folder"
    (
        flock 9 # Checkouts share the cache.
        [[ -e $release_folder/built ]] || build_release
    ) 9>"$release_folder/lock" >&2
    export DLAUNCH_TEST_RELEASE=$release_folder/build/bin
}

build_release() {
    # shellcheck disable=SC2154
    if ! git -C "$root" cat-file -e "$release_commit^{commit}"; then
        echo "The release is commit $release_commit, which $root lacks. Use a full clone, or: git fetch --unshallow"
        return 1
    fi
    git -C "$root" archive "$release_commit" | tar -x -C "$release_folder"
    cmake -S "$release_folder" --preset release --log-level=WARNING -DDLAUNCH_NCCL=OFF >/dev/null
    cmake --build "$release_folder/build" --target dlaunch dlaunchctl rendezvousd --parallel "$(nproc)"
    touch "$release_folder/built"
}
