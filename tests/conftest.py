import itertools
import os
import signal

import pytest

from support.mpi import ALL_MPIS, find_mpi
from support.peers import find_torch, require_beside
from support.processes import PATIENCE, Runner, release_ports

# PyTorch takes long to import, and MPI spins while it waits.
BUSY_FIXTURES = {
    "mpi",
    "torch",
    "new_torch",
    "old_torch",
    "torch_without_tls",
    "torch_with_tls",
    "each_new_torch",
    "each_recording_torch",
}


def pytest_configure():
    """Gives the programs under test the same umask and signal settings, however pytest was started."""
    os.umask(0o022)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Children inherit an ignored signal, but not a handler.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not os.environ.get("DLAUNCH_TEST_FULL"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    if hasattr(config, "workerinput"):
        share_out(items, config.workerinput["workercount"])


def share_out(items, workers):
    """Shares the tests out when they run side by side.

    Those that keep the CPU busy queue for three workers in eight. That uses the cores from the start, and
    bounds the load under which the other tests run. The longest of those start first.
    """
    queues = itertools.cycle(range(max(1, workers * 3 // 8)))
    for item in items:
        is_heavy = item.get_closest_marker("heavy") or BUSY_FIXTURES & set(item.fixturenames)
        if is_heavy and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"heavy-{next(queues)}"))
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("xdist_group", "long")])


@pytest.fixture
def run(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.close()
    release_ports()


def use_torch(run, accept, what):
    run.env["PYTHON_EXEC"] = find_torch(accept, what)
    # On a busy machine the imports can take a minute, and a note about that would be right.
    run.env["DLAUNCH_STALL_WARNING"] = str(PATIENCE)
    return run.env["PYTHON_EXEC"]


@pytest.fixture
def torch(run):
    """Any PyTorch, the newest first. Ranks run under it."""
    return use_torch(run, lambda version: True, "PyTorch")


@pytest.fixture
def new_torch(run):
    return use_torch(run, lambda version: version >= (2, 10), "PyTorch 2.10 or later")


@pytest.fixture
def old_torch(run):
    return use_torch(run, lambda version: version < (2, 1), "PyTorch 1.13 (Debian's python3-torch)")


@pytest.fixture
def torch_without_tls(run):
    return use_torch(run, lambda version: (2, 10) <= version < (2, 16), "PyTorch 2.10 to 2.15")


@pytest.fixture
def torch_with_tls(run):
    """For tests that are marked `full`."""
    return use_torch(run, lambda version: version >= (2, 16), "PyTorch 2.16 or later")


@pytest.fixture(params=["new_torch", pytest.param("torch_with_tls", marks=pytest.mark.full)])
def each_new_torch(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[(2, 14), *(pytest.param(each, marks=pytest.mark.full) for each in [(2, 8), (2, 16)])], ids=str)
def each_recording_torch(run, request):
    """The first and the last PyTorch whose Flight Recorder dlaunch reads, and CI's."""
    return use_torch(run, lambda version: version == request.param, "PyTorch {}.{}".format(*request.param))


@pytest.fixture
def py_spy(run, new_torch):
    """The real py-spy, in the ranks' PATH."""
    run.env["PATH"] += f":{require_beside(new_torch, 'py-spy').parent}"


@pytest.fixture(params=ALL_MPIS)
def mpi(run, request):
    found = find_mpi(request.param)
    run.env.update(found.variables)
    return found


@pytest.fixture
def mpi_program(run, mpi):
    """tests/programs/mpi_all_reduce.c, built with each MPI."""
    return mpi.all_reduce(run.folder)
