"""Peers under the real mpirun of Open MPI and mpiexec of MPICH."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.peers import DESCRIBE, assert_all_reduced, column, described, missing, require
from support.processes import PROGRAMS


@pytest.fixture(params=["openmpi", "mpich"])
def flavour(request):
    require(f"mpirun.{request.param}", f"mpicc.{request.param}")
    return request.param


@pytest.fixture
def mpirun(run, hosts, flavour):
    """Runs dlaunch from the login host, which is not part of the job."""

    def start(slots, *arguments, where=None):
        listed = ",".join(f"{host}:{count}" for host, count in slots.items())
        # The hosts share /tmp and their hardware's description, which Open MPI takes for its own on each.
        options = {
            "openmpi": [
                "--allow-run-as-root",
                "--bind-to",
                "none",
                "--mca",
                "orte_tmpdir_base",
                "/dev/shm",
                "-H",
                listed,
            ],
            # Over UCX's TCP transport, MPICH 4.0 hangs in MPI_Finalize now and then, also without dlaunch.
            "mpich": ["-genv", "UCX_TLS", "sysv,self", "-hosts", listed],
        }[flavour]
        if flavour == "openmpi" and "PYTHON_EXEC" in run.env:
            options += ["-x", "PYTHON_EXEC"]
        words = [f"mpirun.{flavour}", *options, "-n", sum(slots.values()), hosts.dlaunch, *arguments]
        return run.spawn(*(where or hosts.on("login")), *words)

    return start


@pytest.fixture
def mpi_program(run, flavour):
    subprocess.run([f"mpicc.{flavour}", PROGRAMS / "mpi_all_reduce.c", "-o", run.folder / "mpi_program"], check=True)
    return run.folder / "mpi_program"


@pytest.fixture
def intel_mpi():
    return Path(os.environ.get("DLAUNCH_TEST_INTEL_MPI") or missing("Intel MPI"))


def test_pytorch_with_one_task_per_node(mpirun, project):
    assert_all_reduced(4, mpirun({"node02": 1, "node01": 1}, "--nproc-per-node", 2, "train").finish())


def test_store_tls_needs_no_key_file(mpirun, hosts):
    assert mpirun({"node01": 1, "node02": 1}, "--store-tls", hosts.hello).finish().out.count("add up to 1") == 2


def test_each_task_keeps_its_rank_also_where_it_is_alone_on_its_node(mpirun):
    # node01's one task could not tell by itself that it must not start a rank per GPU.
    job = mpirun({"node01": 1, "node03": 2}, "-x", "CUDA_VISIBLE_DEVICES=0,1", *DESCRIBE).finish()
    ranks = described(job)
    assert [rank["host"] for rank in ranks] == ["node01", "node03", "node03"]
    assert ["".join(row) for row in column(ranks, "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK")] == [
        *("0010", "1021", "2121")
    ]
    assert set(column(ranks, "MASTER_ADDR")) == {"10.77.0.1"}


@pytest.mark.parametrize("slots", [{"node01": 2, "node02": 2}, {"node01": 1, "node02": 1}])
def test_mpi_init_and_all_reduce_work_under_dlaunch(mpirun, mpi_program, slots):
    job = mpirun(slots, mpi_program).finish()
    assert_all_reduced(sum(slots.values()), job)
    assert "dlaunch:" not in job.messages


@pytest.mark.parametrize("flavour", ["openmpi"])
def test_no_pmix_client_leaves_before_the_ranks_have_ended(run, hosts, mpirun):
    """The server may take one that leaves out of the fence of MPI_Init, which then hangs."""
    require("mpirun.openmpi")
    rank = 'trap "exit 0" USR1; echo ready $RANK $$; sleep 600 & wait'
    job = mpirun({"node01": 2}, "sh", "-c", rank)
    job.ready(2)
    sockets = run.spawn(*hosts.on("node01"), "ss", "-Htnp", "state", "established").finish().out
    servers = {line.split()[2] for line in sockets.splitlines() if '"orted"' in line}
    assert len([line for line in sockets.splitlines() if '"dlaunch"' in line and line.split()[3] in servers]) == 2
    # mpirun passes this to each task's whole process group, and fails the job if a client dies without finalizing.
    job.signal(signal.SIGUSR1)
    job.finish()
    run.await_nothing_left()


@pytest.mark.parametrize("binding", [[], ["--bind-to", "none"]], ids=["default", "none"])
def test_ranks_that_inherit_open_mpis_one_core_get_a_warning(run, hosts, binding):
    require("mpirun.openmpi", "lscpu")
    cores = subprocess.check_output(["lscpu", "--parse=cpu,core"], text=True).split("\n")
    cores = dict(map(int, line.split(",")) for line in cores if line[:1].isdigit())
    if len({cores[cpu] for cpu in os.sched_getaffinity(0) & os.sched_getaffinity(1)}) < 2:
        pytest.skip("this machine gives the tests a single core")
    words = ["mpirun.openmpi", "--allow-run-as-root", "--mca", "orte_tmpdir_base", "/dev/shm", *binding, "-n", 1]
    job = run.spawn(*hosts.on("node01"), *words, hosts.dlaunch, "--nproc-per-node", 2, "true").finish()
    assert ("2 ranks share the 1 core" in job.err and "--bind-to none" in job.err) == (not binding), job.err


def test_dlaunch_serves_mpi_itself_where_a_task_has_several_ranks(mpirun, mpi_program):
    assert_all_reduced(4, mpirun({"node01": 1, "node02": 1}, "--nproc-per-node", 2, mpi_program).finish())


def test_a_failure_comes_through(mpirun):
    job = mpirun({"node01": 1, "node02": 1}, "sh", "-c", "[ $RANK = 1 ] && exit 3; exec sleep 600").finish(None)
    assert job.code != 0 and "dlaunch: rank 1 on node02" in job.err


def test_an_ordinary_user_can_do_it_all(hosts, mpirun):
    assert len(mpirun({"node01": 2, "node02": 1}, hosts.hello, where=hosts.as_researcher("login")).finish().lines) == 3


@pytest.mark.parametrize("flavour", ["openmpi"])
def test_tasks_of_pals_learn_their_number_from_pmix(run, hosts, flavour):
    # Open MPI's real PMIx server stands in for that of PALS, whose variables do not have the job's size.
    task = run.script(
        "task",
        """#!/bin/sh
export PALS_RANKID=$OMPI_COMM_WORLD_RANK PALS_LOCAL_RANKID=$OMPI_COMM_WORLD_LOCAL_RANK
export PALS_LOCAL_SIZE=$OMPI_COMM_WORLD_LOCAL_SIZE
unset OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE
exec "$@"
""",
    )
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none", "--mca", "orte_tmpdir_base", "/dev/shm"]
    job = run.spawn(*hosts.on("login"), *mpirun, "-H", "node01:2,node02:1", "-n", 3, task, hosts.dlaunch, hosts.hello)
    assert job.finish().out.count("add up to 3") == 3


def test_tasks_without_a_process_manager_meet_on_the_allocations_first_node(run, hosts):
    # Stand-ins for the tasks of PALS with Cray's own PMI, in a PBS job.
    job = {"PBS_JOBID": 7, "PBS_NODEFILE": run.script("nodes", "node02\nnode01\n"), "PALS_APID": "a1", "PMI_SIZE": 2}
    job.update(PALS_LOCAL_RANKID=0, PALS_LOCAL_SIZE=1)

    def start(host, rank):
        return run.spawn(*hosts.on(host), hosts.dlaunch, *DESCRIBE, env={**job, "PALS_RANKID": rank})

    tasks = [start("node02", 0), start("node01", 1)]
    assert [rank["host"] for rank in described(*(task.finish() for task in tasks))] == ["node02", "node01"]
    assert "cannot tell where the first one is" in start("node01", 0).finish(2).err


@pytest.mark.full
@pytest.mark.parametrize(("tasks", "per_node", "flags"), [(2, 1, ["--nproc-per-node", 2]), (3, 2, [])])
def test_intel_mpi(run, hosts, intel_mpi, tasks, per_node, flags):
    mpiexec = [intel_mpi / "bin/mpiexec.hydra", "-hosts", "node01,node02", "-n", tasks, "-ppn", per_node]
    job = run.spawn(*hosts.on("node01"), *mpiexec, hosts.dlaunch, *flags, *DESCRIBE, env={"I_MPI_ROOT": intel_mpi})
    expected = ["node01"] * 2 + ["node02"] * (2 if flags else 1)
    assert [rank["host"] for rank in described(job.finish())] == expected
