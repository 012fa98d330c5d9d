"""Real programs that some tests need. Outside CI, a missing one is a visible skip."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import FOR_TESTS, PROGRAMS

# Records its environment and arguments, for `described`.
DESCRIBE = [sys.executable, "-IS", PROGRAMS / "describe.py"]
# Prints `ready RANK PID`, then `got SIGNAL RANK` for each signal.
LISTEN = [sys.executable, "-IS", PROGRAMS / "listen.py"]
ALL_REDUCE = PROGRAMS / "all_reduce.py"


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"{what} is missing")


def built_with_nccl(program):
    if not program.exists():
        missing("NCCL with the CUDA toolkit")
    return program


def stand_in_gpus(kinds, **more):
    """The variables that make dlaunch find these GPUs: see tests/programs/nvml_stand_in.cpp."""
    return {"LD_LIBRARY_PATH": FOR_TESTS, "STAND_IN_GPUS": kinds, "CUDA_VISIBLE_DEVICES": None, **more}


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
            missing(program)


def provided(variable):
    """The folder of a peer that scripts/packages.sh or scripts/heavy_peers.sh keeps in the cache."""
    return Path(os.environ.get(variable) or missing(variable))


def require_modules_command():
    if not Path("/etc/profile.d/modules.sh").exists() and not Path("/etc/profile.d/lmod.sh").exists():
        missing("Environment Modules or Lmod")


def require_beside(python, program):
    path = Path(python).with_name(program)
    return path if path.exists() else missing(program)


def require_modules(python, *modules):
    for module in modules:
        code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
        if subprocess.run([python, "-c", code], check=False).returncode != 0:
            missing(module)


def only_programs(run, *programs):
    """A PATH with nothing else in it."""
    folder = run.folder / "path"
    folder.mkdir()
    for program in programs:
        (folder / program).symlink_to(shutil.which(program) or missing(program))
    return {"PATH": folder}


@functools.cache
def torch_version(python):
    if not python or not shutil.which(python):
        return None
    # Its version file is read by itself, since importing PyTorch takes seconds.
    code = """
import importlib.util, runpy
print(runpy.run_path(importlib.util.find_spec("torch").submodule_search_locations[0] + "/version.py")["__version__"])
"""
    result = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    return tuple(int(part) for part in result.stdout.split(".")[:2]) if result.returncode == 0 else None


def find_torch(accept, what):
    named = (os.environ.get(f"DLAUNCH_TEST_{name}") for name in ("PYTHON", "NEWEST_TORCH", "TORCH_2_8"))
    for python in (*named, "python", "python3", "/usr/bin/python3"):
        if (version := torch_version(python)) and accept(version):
            return shutil.which(python)
    return missing(what)


def described(*processes):
    """What DESCRIBE recorded, in the order of the ranks."""
    ranks = []
    for path in (Path(line) for process in processes for line in process.lines if line.startswith("/tmp/described-")):
        ranks.append(json.loads(path.read_text()))
        path.unlink()
    assert ranks, processes
    return sorted(ranks, key=lambda rank: int(rank["env"]["RANK"]))


def column(ranks, *names):
    values = [tuple(rank["env"].get(name) for name in names) for rank in ranks]
    return [value[0] for value in values] if len(names) == 1 else values


def assert_all_reduced(world_size, *processes):
    lines = sorted(line for process in processes for line in process.lines if line.startswith("reduced"))
    total = world_size * (world_size + 1) // 2
    assert lines == sorted(f"reduced {rank} of {world_size}: {total}" for rank in range(world_size)), processes


def assert_trained(world_size, output):
    """For tests/programs/with_*.py, whose ranks see different data and so agree only if they exchange gradients."""
    results = re.findall(r"trained (\d+) of (\d+): (\S+)", output)
    assert sorted((int(rank), int(size)) for rank, size, _ in results) == [
        (n, world_size) for n in range(world_size)
    ], output
    (weight,) = {weight for _, _, weight in results}
    assert abs(float(weight) - 3) < 0.1
