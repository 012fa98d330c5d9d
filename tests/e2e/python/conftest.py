import sys

import pytest

from support.packages import copy_api
from support.processes import BIN

PRELUDE = """
import os, signal, sys, threading, time
import dlaunch

TWO_NODES = dict(nnodes=2, nproc_per_node=2, launcher="local")

def rank():
    return int(os.environ["RANK"])

def linger():
    print(f"ready {rank()} {os.getpid()}")
    time.sleep(600)

def raised(kind, function, *args, **options):
    try:
        function(*args, **options)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")
"""


@pytest.fixture(scope="session")
def api_folder(tmp_path_factory):
    return copy_api(tmp_path_factory.mktemp("api"))


@pytest.fixture
def caller(run, api_folder):
    """Starts a script that uses this tree's package and programs. Its own assertions decide its exit code."""
    run.env.update(PYTHONPATH=str(api_folder), PATH=f"{BIN}:{run.env['PATH']}")

    def start(text, python=sys.executable, **options):
        return run.spawn(python, run.script("project/caller.py", PRELUDE + text), **options)

    return start
