import pytest

from support.peers import find_torch, require_beside
from support.processes import Runner


@pytest.fixture
def run(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def torch(run):
    """Any PyTorch, the newest first. Ranks run under it."""
    run.env["PYTHON_EXEC"] = find_torch(lambda version: True, "PyTorch")
    return run.env["PYTHON_EXEC"]


@pytest.fixture
def new_torch(run):
    run.env["PYTHON_EXEC"] = find_torch(lambda version: version >= (2, 10), "PyTorch 2.10 or later")
    return run.env["PYTHON_EXEC"]


@pytest.fixture
def old_torch(run):
    run.env["PYTHON_EXEC"] = find_torch(lambda version: version < (2, 1), "PyTorch 1.13 (Debian's python3-torch)")
    return run.env["PYTHON_EXEC"]


@pytest.fixture
def py_spy(run, new_torch):
    """The real py-spy, in the ranks' PATH."""
    run.env["PATH"] += f":{require_beside(new_torch, 'py-spy').parent}"
