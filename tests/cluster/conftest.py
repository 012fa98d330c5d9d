import os
import shutil

import pytest

from support.cluster import cluster_of
from support.peers import ALL_REDUCE


@pytest.fixture(scope="module")
def hosts():
    """login and node01 to node04, shared by a module's tests."""
    with cluster_of(4) as cluster:
        yield cluster


@pytest.fixture
def fresh():
    """login, node01 and node02, for a test that rewires them."""
    with cluster_of(2) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def no_gpu_variable(run):
    del run.env["CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def project(run, torch):
    """A working directory with train.py, for the examples in configs/. Returns how to put dlaunch in PATH."""
    shutil.copy(ALL_REDUCE, run.folder / "train.py")
    return lambda cluster: run.env.update(PATH=f"{cluster.folder}/bin:{os.environ['PATH']}")
