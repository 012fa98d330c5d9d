import contextlib
import functools
import os
import shutil

import pytest

from support.cluster import cluster_of
from support.peers import ALL_REDUCE
from support.slurm import newest_slurm


@pytest.fixture(scope="session")
def shared_hosts():
    with cluster_of(4) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_slurms():
    """Gives the cluster with these options, which starts when it is first asked for."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda *options: stack.enter_context(cluster_of(4, "--slurm", *options)))


@pytest.fixture(params=["installed", pytest.param("newest", marks=pytest.mark.full)])
def slurm_version(request):
    """The options that give a cluster the machine's own Slurm, or the newest that Debian has."""
    return [newest_slurm()] if request.param == "newest" else []


@pytest.fixture
def hosts(run, shared_hosts):
    """login and node01 to node04. A worker's tests use them in turn, and each undoes its changes."""
    yield shared_hosts
    run.close()
    shared_hosts.clear()


@pytest.fixture
def slurm(run, shared_slurms, slurm_version):
    """The same, with Slurm."""
    cluster = shared_slurms(*slurm_version)
    yield cluster
    run.close()
    cluster.clear()


@pytest.fixture
def fresh():
    """login, node01 and node02, for a test that rewires them."""
    with cluster_of(2) as cluster:
        yield cluster


@pytest.fixture
def rented(run):
    """login, and node01 and node02 with homes and a /tmp of their own, so that they see neither dlaunch nor a project.

    Launch `as_researcher` from login.
    """
    with cluster_of(2, "--unshared") as cluster:
        yield cluster
        run.close()


@pytest.fixture(autouse=True)
def cluster_variables(run):
    del run.env["CUDA_VISIBLE_DEVICES"]
    run.env["OMP_NUM_THREADS"] = "1"  # Each host would take all cores for its own.


@pytest.fixture
def project(run, torch):
    """A working directory with train.py, for the examples in configs/. Returns how to put dlaunch in PATH."""
    shutil.copy(ALL_REDUCE, run.folder / "train.py")
    return lambda cluster: run.env.update(PATH=f"{cluster.folder}/bin:{os.environ['PATH']}")
