"""MPI, JAX and TensorFlow programs on several hosts, with no mpirun."""

import re
import shlex

import pytest

from support.mpi import DEBIANS
from support.peers import DESCRIBE, assert_all_reduced, column, described, provided
from support.processes import PROGRAMS
from support.slurm import Batch

UNEVEN = ("--hosts", "node01:1,node02:2")
TWO_BY_TWO = "-N2 --ntasks-per-node=2"
in_debians = pytest.mark.parametrize("mpi", DEBIANS, indirect=True)


def passed(variables):
    return [word for name, value in variables.items() for word in ("-x", f"{name}={value}")]


def test_c_over_ssh_on_uneven_nodes(run, hosts, mpi, mpi_program):
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *UNEVEN, *passed(mpi.variables), mpi_program, "none").finish()
    assert_all_reduced(3, job)
    assert sorted(re.findall("as local (.*)", job.out)) == ["0 of 1", "0 of 2", "1 of 2"]


def test_mpi4py_over_ssh_on_uneven_nodes(run, hosts, mpi):
    variables = passed({**mpi.variables, **mpi.for_mpi4py(run.folder)})
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *UNEVEN, *variables, PROGRAMS / "with_mpi4py.py")
    assert_all_reduced(3, job.finish())


@pytest.mark.parametrize(
    "command",
    [
        "dlaunch --nproc-per-node 2",
        "srun -n2 --ntasks-per-node=1 dlaunch --nproc-per-node 2",
        "srun -n2 --ntasks-per-node=1 --mpi=pmi2 dlaunch --nproc-per-node 2",
        "srun --ntasks-per-node=2 dlaunch",
        "srun -n4 --distribution=cyclic dlaunch",
    ],
)
def test_under_slurm(run, slurm, mpi_program, command):
    assert_all_reduced(4, Batch(run, slurm, TWO_BY_TWO, f"{command} {mpi_program}").finish())


@pytest.mark.parametrize(("mpi", "plugin"), [("mpich-4", "pmi2"), ("openmpi-4", "pmix")], indirect=["mpi"])
@pytest.mark.parametrize("slurm_version", [[]], ids=["installed"])  # The newest is built without PMIx.
def test_srun_still_serves_its_own_tasks_and_those_that_a_rank_starts(run, slurm, mpi_program, plugin):
    # One node, since Slurm's PMIx plug-in does not work where nodes share /tmp.
    tasks = f"srun --overlap --mpi={plugin} -n3 --ntasks-per-node=3"
    counting = shlex.quote(f"env | grep -c ^PMIX_NAMESPACE=dlaunch; exec {mpi_program}")
    job = Batch(run, slurm, "-N1 -n3", f"{tasks} dlaunch sh -c {counting}").finish()
    assert_all_reduced(3, job)
    assert job.lines.count("0") == 3

    rank = shlex.quote(f"[ $RANK != 0 ] || {tasks} {mpi_program}")
    assert_all_reduced(3, Batch(run, slurm, "-N1 -n3", f"dlaunch --nproc-per-node 2 sh -c {rank}").finish())


@in_debians
@pytest.mark.parametrize("scheduler", ["pbs", "lsf"])
def test_under_stand_ins_for_pbs_and_lsf(run, hosts, mpi, mpi_program, scheduler):
    nodes = run.script("nodes", "node01\nnode02\n", 0o644)
    job = {
        "pbs": {"PBS_JOBID": "7.login", "PBS_NODEFILE": nodes, "PBS_TASKNUM": 1},
        "lsf": {"LSB_JOBID": 7, "LSB_MCPU_HOSTS": "node01 1 node02 1"},
    }[scheduler]
    words = [hosts.dlaunch, "--nproc-per-node", 2, *passed(mpi.variables), mpi_program]
    assert_all_reduced(
        4, run.spawn(*hosts.on("node01"), *words, env={**job, "PATH": f"{PROGRAMS}:{run.env['PATH']}"}).finish()
    )


@pytest.mark.parametrize("mpi", ["openmpi-4"], indirect=True)
def test_open_mpi_keeps_off_a_bridge_that_every_host_has(run, fresh, mpi):
    for host in ("node01", "node02"):
        fresh.add_dead_end(host, "docker0", "172.17.0.1/16")
    launch = [*fresh.on("login"), fresh.dlaunch, *UNEVEN, *passed(mpi.for_mpi4py(run.folder))]
    assert_all_reduced(3, run.spawn(*launch, PROGRAMS / "with_mpi4py.py").finish())
    assert set(column(described(run.spawn(*launch, *DESCRIBE).finish()), "OMPI_MCA_btl_tcp_if_include")) == {"eth0"}


@pytest.mark.parametrize("mpi", ["openmpi-4"], indirect=True)
def test_the_chosen_network_is_mpis_too(run, fresh, mpi_program):
    fresh.connect(("node01", "fast0", "10.88.0.1/24"), ("node02", "fast0", "10.88.0.2/24"))
    for host, other in (("node01", "10.77.0.2"), ("node02", "10.77.0.1")):
        fresh.firewall(host, f"ip saddr {other} drop")
    launch = [*fresh.on("login"), fresh.dlaunch, *UNEVEN, "--network", "fast0"]
    assert_all_reduced(3, run.spawn(*launch, mpi_program).finish())
    ranks = described(run.spawn(*launch, "-x", "FI_TCP_IFACE=mine", *DESCRIBE).finish())
    assert set(column(ranks, "OMPI_MCA_btl_tcp_if_include", "FI_TCP_IFACE")) == {("fast0", "mine")}


@pytest.fixture(params=["jax", "tensorflow"])
def framework(run, request):
    """The words that run its program."""
    python = provided(f"DLAUNCH_TEST_{request.param.upper()}")
    return ["--framework", request.param, "-x", f"PYTHON_EXEC={python}", str(PROGRAMS / f"with_{request.param}.py")]


@pytest.mark.full
@pytest.mark.heavy
def test_a_framework_over_ssh_behind_a_web_proxy(run, hosts, framework):
    proxy = passed({"http_proxy": "http://127.0.0.1:9", "https_proxy": "http://127.0.0.1:9"})
    assert_all_reduced(3, run.spawn(*hosts.on("login"), hosts.dlaunch, *UNEVEN, *proxy, *framework).finish())


@pytest.mark.full
@pytest.mark.heavy
@pytest.mark.parametrize("slurm_version", [[]], ids=["installed"])
@pytest.mark.parametrize(
    "command",
    [
        "dlaunch --nproc-per-node 2",
        "srun -n2 --ntasks-per-node=1 dlaunch --nproc-per-node 2",
        "srun --ntasks-per-node=2 dlaunch",
    ],
)
def test_a_framework_under_slurm(run, slurm, framework, command):
    assert_all_reduced(4, Batch(run, slurm, TWO_BY_TWO, f"{command} {shlex.join(framework)}").finish())
