"""dlaunch as it is built and installed: the wheel, virtual environments, and the Python package by itself."""

import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.peers import missing
from support.processes import BIN, PROGRAMS, ROOT

SYSTEM_PYTHON = "/usr/bin/python3"
MAIN_JOB = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local", "train")


def call(*command, **options):
    """For builds, which may take far longer than any wait of a test."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def need_root(what):
    if os.geteuid() != 0:
        missing(f"root, {what},")


def given(name):
    """The path in one of the variables that scripts/packages.sh sets."""
    return Path(os.environ.get(f"DLAUNCH_TEST_{name}") or missing(f"DLAUNCH_TEST_{name}"))


def build_setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BIN.parent / "CMakeCache.txt").read_text(), re.M)[1]


def on_old_kernel():
    """The words that run a command without the system calls that came after Linux 3.10."""
    if platform.machine() != "x86_64":
        pytest.skip("the stand-in for an old kernel knows only x86-64")
    need_root("to keep the shared memory that OpenSSL then makes out of this machine")
    return ["unshare", "--ipc", sys.executable, "-IS", PROGRAMS / "old_kernel.py"]


def pip_install(folder):
    """Makes a virtual environment, and returns the words that install into it without asking an index."""
    call(SYSTEM_PYTHON, "-m", "venv", "--without-pip", folder)
    pip = [SYSTEM_PYTHON, "-m", "pip", "--python", folder / "bin/python"]
    return [*pip, "install", "--no-index", "--no-compile", "--no-cache-dir", "--find-links", given("WHEELHOUSE")]


def copy_api(folder):
    """A folder for PYTHONPATH, with this tree's package and cloudpickle. Both run on any Python."""
    shutil.copytree(ROOT / "python/dlaunch", folder / "dlaunch")
    with zipfile.ZipFile(next(given("WHEELHOUSE").glob("cloudpickle-*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder
