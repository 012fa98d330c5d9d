"""The wheel that scripts/wheel builds, and pip's own build from a git URL."""

import json
import os
import re
import shutil
import zipfile

import pytest

from support.packages import MAIN_JOB, SYSTEM_PYTHON, build_setting, call, given, need_root, on_old_kernel, pip_install
from support.peers import ALL_REDUCE, assert_all_reduced, only_programs, require, stand_in_gpus
from support.processes import BIN, DLAUNCH, ROOT, SANITIZERS
from support.topology import two_socket_machine

pytestmark = pytest.mark.skipif(bool(SANITIZERS), reason="packages are not built with sanitizers")
with_wheel = pytest.mark.xdist_group("wheel")
SHOW_PYTHON = "import sys; print(sys.executable)"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """bin/ of an environment that has the wheel, and is never active."""
    folder = tmp_path_factory.mktemp("wheel") / "an environment"
    call(*pip_install(folder), given("WHEEL"))
    return folder / "bin"


def test_the_wheel_is_small_and_has_the_notices_and_types():
    wheel = given("WHEEL")
    assert re.fullmatch(r"dlaunch-[\d.]+-py3-none-.*manylinux2014_.*\.whl", wheel.name)
    assert wheel.stat().st_size < 12_000_000
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        (notice,) = (archive.read(name).decode() for name in names if name.endswith("/licenses/NOTICE"))
    assert "dlaunch/py.typed" in names
    licensed = {match[1] for name in names if (match := re.search(r"\.dist-info/licenses/([^/]+)/", name))}
    assert licensed >= {"cli11", "fmt", "gcc", "libboost-headers", "libopenssl-static", "nlohmann_json", "spdlog"}
    for package in licensed:
        assert len(re.findall(rf"^{package} ", notice, re.M)) == 2, "one line on its licence, and one on its version"


@with_wheel
@pytest.mark.parametrize("program", ["dlaunch", "dlaunchctl"])
def test_the_programs_are_executables_that_need_only_glibc(installed, program):
    dynamic = call("readelf", "--dynamic", installed / program)
    needed = set(re.findall(r"Shared library: \[([a-z+]+)", dynamic))
    assert "libc" in needed and needed <= {"ld", "libc", "libm", "libdl", "librt", "libpthread"}
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic


@with_wheel
@pytest.mark.parametrize("old_kernel", [False, True])
def test_they_run_on_glibc_2_17(run, installed, old_kernel):
    need_root("for chroot")
    root = run.folder / "root"
    shutil.copytree(given("OLD_GLIBC"), root / "lib64", symlinks=True)
    assert (root / "lib64/libc.so.6").resolve().name == "libc-2.17.so"
    (root / "lib").symlink_to("lib64")
    for folder in ("bin", "proc", "dev", "tmp"):
        (root / folder).mkdir()
    for program in ("dlaunch", "dlaunchctl"):
        shutil.copy(installed / program, root / "bin")
    run.script("root/etc/hosts", f"127.0.0.1 localhost known-to-nss {os.uname().nodename}\n")
    run.script("root/etc/nsswitch.conf", "hosts: files\n")
    script = 'mount -t proc none root/proc && mount --rbind /dev root/dev && TMPDIR=/tmp exec chroot root "$@"'
    inside = [*(on_old_kernel() if old_kernel else []), "unshare", "--mount", "sh", "-c", script, "sh"]

    count = ["/bin/dlaunchctl", "kv", "add", "ranks"]
    two_nodes = ["--nnodes", 2, "--launcher", "local"]
    job = run.spawn(*inside, "/bin/dlaunch", *two_nodes, "--nproc-per-node", 2, "--local-addr", "known-to-nss", *count)
    assert job.finish().lines == ["1", "2", "3", "4"]
    doctor = run.spawn(*inside, "/bin/dlaunchctl", "doctor", "--json", *two_nodes).finish()
    assert len(json.loads(doctor.out)["nodes"]) == 2


def test_nothing_outlives_a_job_on_an_old_kernel(run):
    script = "setsid sh -c 'sleep 600 & sleep 600' & exit 3"
    run.spawn(*on_old_kernel(), DLAUNCH, "--nnodes", 2, "--launcher", "local", "sh", "-c", script).finish(3)
    run.await_nothing_left()


@with_wheel
def test_nvml_and_hwloc_are_loaded_at_run_time(run, installed):
    gpu = 'type="PCIDev" pci_busid="0000:{}:00.0" pci_type="0302 [10de:1db8] [10de:1db8] a1"'
    cpus, machine = two_socket_machine(run, [gpu.format("2b"), gpu.format("1b")])
    command = ["--numa-binding", "node", "sh", "-c", "echo $RANK $(grep Cpus_allowed_list /proc/self/status)"]
    job = run.spawn(installed / "dlaunch", *command, env=stand_in_gpus("ok ok", HWLOC_XMLFILE=machine)).finish()
    assert job.lines == [f"0 Cpus_allowed_list: {cpus[1]}", f"1 Cpus_allowed_list: {cpus[0]}"]


@with_wheel
def test_the_doctor_says_how_to_get_the_nccl_check(run, installed):
    doctor = run.spawn(installed / "dlaunchctl", "doctor", env=stand_in_gpus("ok")).finish()
    assert "To get dlaunch-nccl-check" in doctor.out and f"--component nccl --prefix '{installed.parent}'" in doctor.out


@with_wheel
def test_ranks_get_the_environments_python_unless_another_is_chosen(run, installed):
    script = run.script("show.py", SHOW_PYTHON)
    own = f"{installed}/python\n"
    assert run.spawn(installed / "dlaunch", script).finish().out == own
    assert run.spawn(installed / "dlaunch", "--nnodes", 2, "--launcher", "local", "-m", "show").finish().out == own * 2
    (run.folder / "link").symlink_to(installed / "dlaunch")
    assert run.spawn(run.folder / "link", script).finish().out == own
    assert run.spawn(installed / "python", "-m", "dlaunch", script).finish().out == own
    chosen = run.spawn(installed / "dlaunch", script, env={"PYTHON_EXEC": SYSTEM_PYTHON}).finish()
    assert chosen.out == f"{SYSTEM_PYTHON}\n"


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [(None, "/usr/bin/python"), ("#!/absent/python", "/usr/bin/python"), ("#!/bin/sh", "{}/python")],
    ids=["installed by CMake", "its Python is gone", "installed by uv"],
)
def test_the_python_beside_dlaunch_counts_only_in_an_environment(run, first_line, expected):
    folder = run.script("bin/python", '#!/bin/sh\necho "$0"\n').parent
    shutil.copy(DLAUNCH, folder)
    if first_line:
        run.script("bin/dlaunch-python", first_line + "\n")
    job = run.spawn(folder / "dlaunch", run.script("show.py", SHOW_PYTHON), env={"PATH": "/usr/bin"})
    assert job.finish().out.startswith(expected.format(folder))


@with_wheel
def test_the_api_finds_its_programs_without_path(run, installed):
    code = """
import dlaunch, sys
print(*dlaunch.run(lambda: sys.executable))
with dlaunch.start(["/bin/sleep", 600]) as job:
    print(job.status()["pid"] == job.pid)
"""
    caller = run.spawn(installed / "python", "-c", code, env={"PATH": "/absent"}).finish()
    assert caller.out == f"{installed}/python\nTrue\n"


@pytest.mark.parametrize("place", ["--user", "--target"])
def test_an_install_outside_an_environment_finds_its_programs(run, place):
    site = run.folder / "site"
    env = {"PYTHONUSERBASE": site, "PYTHONPATH": site, "PIP_BREAK_SYSTEM_PACKAGES": 1, "PATH": "/usr/bin:/bin"}
    pip = [SYSTEM_PYTHON, "-m", "pip", "install", "--no-index", "--no-compile", "--find-links", given("WHEELHOUSE")]
    run.spawn(*pip, given("WHEEL"), "--user" if place == "--user" else f"--target={site}", env=env).finish()
    script = run.script("show.py", SHOW_PYTHON)
    for command in ([site / "bin/dlaunch"], [SYSTEM_PYTHON, "-m", "dlaunch"]):
        assert run.spawn(*command, script, env={**env, "PATH": "/absent"}).finish().out == f"{SYSTEM_PYTHON}\n"


@pytest.mark.xdist_group("clone")
def test_pip_builds_from_a_git_url(run, torch):
    """With this build's folder name and options, ccache has nearly all of it."""
    require("git")
    build_type = build_setting("CMAKE_BUILD_TYPE")
    names = ["DLAUNCH_WERROR", "CMAKE_CXX_COMPILER", "CMAKE_CXX_FLAGS", f"CMAKE_CXX_FLAGS_{build_type.upper()}"]
    settings = {f"cmake.define.{name}": build_setting(name) for name in names}
    settings |= {"cmake.build-type": build_type, "build-dir": BIN.parent.relative_to(ROOT)}
    flags = [f"--config-settings={name}={value}" for name, value in settings.items()]
    call(*pip_install(run.folder / "env"), f"git+{ROOT.as_uri()}", *flags, cwd=run.folder)
    shutil.copy(ALL_REDUCE, run.folder / "train.py")
    assert_all_reduced(4, run.spawn(run.folder / "env/bin/dlaunch", *MAIN_JOB).finish())


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("variables", "debian", "conda"),
    [
        ({"CXX": "/absent/g++"}, r"g\+\+", "cxx-compiler"),
        (
            {"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON -DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"},
            r"libboost\S*-dev libcli11-dev",
            "libboost-devel cli11",
        ),
    ],
    ids=["compiler", "libraries"],
)
def test_pip_says_what_to_install(run, variables, debian, conda):
    require("git")
    pip = run.spawn(*pip_install(run.folder / "env"), f"git+{ROOT.as_uri()}", env=variables).finish(1)
    assert re.search(f"sudo apt-get install {debian}\n.*conda install -c conda-forge {conda}\n", pip.err), pip


def test_without_an_installer_the_script_says_what_to_get(run):
    path = only_programs(run, "bash", "dirname", "uname", "nproc", "mkdir", "flock", "cat", "awk", "grep")
    script = run.spawn(ROOT / "scripts/wheel", env={**path, "DLAUNCH_CACHE": run.folder / "cache"}).finish(1)
    assert "needs micromamba, mamba or conda" in script.err and script.out == ""
