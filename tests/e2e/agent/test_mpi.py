"""MPI programs with no mpirun, on this machine."""

import contextlib
import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from support.mpi import DEBIANS, SYSTEM_LIBRARIES
from support.peers import DESCRIBE, assert_all_reduced, column, described, require
from support.processes import DLAUNCH, PROGRAMS, SHORT_TIMEOUT, agent_of, await_condition, free_port, parent_of

ONE_NODE = ("--nproc-per-node", 3)
THREE_NODES = ("--nnodes", 3, "--launcher", "local")
MPI4PY = PROGRAMS / "with_mpi4py.py"
STAND_IN = (sys.executable, "-IS", PROGRAMS / "pmi1_rank.py")

either_shape = pytest.mark.parametrize("shape", [ONE_NODE, THREE_NODES], ids=["one node", "three nodes"])
in_debians = pytest.mark.parametrize("mpi", DEBIANS, indirect=True)
in_open_mpi = pytest.mark.parametrize("mpi", ["openmpi-4"], indirect=True)


def shared_memory_of(pids):
    """The files in /dev/shm that these processes have mapped, and that still have a name."""
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    return {Path(path) for path in re.findall(r" (/dev/shm/\S+)$", maps, re.MULTILINE)}


@either_shape
def test_the_ranks_are_one_world_and_know_their_nodes(run, mpi_program, shape):
    job = run.run(*shape, mpi_program, "none")
    assert_all_reduced(3, job)
    places = ["0 of 3", "1 of 3", "2 of 3"] if shape == ONE_NODE else ["0 of 1"] * 3
    assert sorted(re.findall("as local (.*)", job.out)) == places and "dlaunch" not in job.messages
    run.await_nothing_left()


@pytest.mark.parametrize("preload", [[], ["--preload", "json"]], ids=["started", "forked"])
def test_mpi4py(run, mpi, preload):
    job = run.run(*ONE_NODE, *preload, MPI4PY, env=mpi.for_mpi4py(run.folder))
    assert_all_reduced(3, job)
    assert "dlaunch" not in job.messages


@in_debians
def test_a_preloaded_mpi_init_is_not_shared(run, mpi):
    job = run.run(*ONE_NODE, "--preload", "mpi4py.MPI", MPI4PY, env=mpi.for_mpi4py(run.folder))
    assert_all_reduced(3, job)
    assert "--preload is off" in job.err and "the imports called MPI_Init" in job.err


@pytest.mark.parametrize("preload", [[], ["--preload", "json"]], ids=["started", "forked"])
def test_an_exception_or_an_exit_in_one_rank_of_mpi4py_ends_the_job(run, mpi, preload):
    variables = mpi.for_mpi4py(run.folder)
    cause = run.report(*ONE_NODE, *preload, MPI4PY, "raise", env=variables, code=1).json["cause"]
    assert (cause["rank"], cause["exception"]) == (2, "ValueError: boom")
    assert run.report(*ONE_NODE, *preload, MPI4PY, "exit", env=variables, code=3).json["cause"]["rank"] == 2


@either_shape
def test_mpi_abort_ends_every_rank_with_its_code(run, mpi_program, shape):
    job = run.report(*shape, mpi_program, "abort", 7, code=7)
    assert re.search(r"dlaunch: rank 2 on \S+ \(.*\) called MPI_Abort with code 7$", job.err, re.MULTILINE)
    assert (job.json["cause"]["rank"], job.json["cause"]["exit_code"]) == (2, 7)
    run.await_nothing_left()


@in_debians
@pytest.mark.parametrize(("code", "expected"), [(0, 1), (256, 1), (-1, 255)])
def test_an_abort_is_never_a_success(run, mpi_program, code, expected):
    assert f"called MPI_Abort with code {code}" in run.run(*ONE_NODE, mpi_program, "abort", code, code=expected).err


def test_a_rank_that_leaves_without_mpi_finalize_is_named(run, mpi_program):
    job = run.report(*ONE_NODE, mpi_program, "leave", code=1)
    assert job.json["cause"]["rank"] == 2 and "exited without calling MPI_Finalize" in job.json["reason"]


@either_shape
def test_a_rank_that_leaves_before_mpi_init_is_named(run, mpi_program, shape):
    job = run.report(*shape, "sh", "-c", f"[ $RANK = 2 ] || exec {mpi_program}", code=1)
    assert job.json["cause"]["rank"] == 2 and "exited without calling MPI_Init" in job.json["reason"]
    run.await_nothing_left()


@in_debians
@either_shape
def test_a_rank_that_is_late_for_mpi_init_is_named_and_may_still_come(run, mpi_program, shape):
    late = f"while [ $RANK = 2 -a ! -e go ]; do sleep 0.05; done; exec {mpi_program}"
    job = run.start(*shape, "--stall-warning", SHORT_TIMEOUT, "sh", "-c", late)
    job.wait_for(r"dlaunch: MPI_Init has waited 5 s for rank 2 on \S+ to call it too")
    run.script("go", "")
    assert_all_reduced(3, job.finish())


@either_shape
def test_a_restart_is_a_new_world(run, mpi_program, shape):
    job = run.run(*shape, "--max-restarts", 1, mpi_program, "die-once")
    assert_all_reduced(3, job)
    run.await_nothing_left()


@in_open_mpi
def test_a_script_may_run_one_mpi_program_after_another(run, mpi_program):
    job = run.run(*THREE_NODES, "sh", "-ec", f"exec 3>/dev/null 9>&3; {mpi_program} >/dev/null; {mpi_program}")
    assert_all_reduced(3, job)


def test_jobs_that_start_together_keep_apart(run, mpi_program):
    for job in [run.start("--nproc-per-node", 2, mpi_program) for _ in range(3)]:
        assert_all_reduced(2, job.finish())


@in_debians
def test_stacks_show_where_a_rank_is(run, mpi_program):
    require("eu-stack")
    job = run.start(*ONE_NODE, mpi_program, "pause")
    job.ready(3)
    await_condition(lambda: re.search(r"rank 2\b.*\n.*pause", run.ctl("stacks", job.pid).out), "rank 2 to pause")


@pytest.mark.parametrize("victim", ["rank", "keeper", "dlaunch"])
def test_no_shared_memory_outlives_killed_ranks(run, mpi, mpi_program, victim):
    job = run.start(*ONE_NODE, mpi_program, "pause")
    ranks = job.ready(3)
    segments = shared_memory_of(ranks.values())
    assert segments or not mpi.name.startswith("openmpi")
    os.kill({"rank": ranks[0], "keeper": parent_of(ranks[0]), "dlaunch": agent_of(ranks[0])}[victim], signal.SIGKILL)
    job.finish(None)
    run.await_nothing_left()
    assert not any(path.exists() for path in segments)


def test_open_mpi_without_a_libpmix_gets_told_what_to_install(run):
    require("bwrap", "mpirun.openmpi")
    # A stand-in for an Open MPI with its PMIx inside: it names its world to the server, and waits.
    client = """
import os, socket
link = socket.create_connection(("127.0.0.1", int(os.environ["PMIX_SERVER_URI4"].rpartition(":")[2])))
link.sendall(os.environ["PMIX_NAMESPACE"].encode())
link.recv(1)
"""
    hidden = ["bwrap", "--dev-bind", "/", "/", "--bind", "/dev/null", (SYSTEM_LIBRARIES / "libpmix.so.2").resolve()]
    job = run.spawn(*hidden, DLAUNCH, *ONE_NODE, sys.executable, "-c", client, env={"PATH": "/usr/bin"}).finish(125)
    assert "has no libpmix.so.2; install OpenPMIx (Debian: libpmix2" in job.err


def test_a_stranger_at_the_pmix_port_starts_nothing(run):
    rank = 'echo "at ${PMIX_SERVER_URI4##*:}"; while [ $RANK = 0 -a ! -e go ]; do sleep 0.05; done'
    job = run.start(*ONE_NODE, "sh", "-c", rank)
    with socket.create_connection(("127.0.0.1", int(job.wait_for(r"at (\d+)", 3)[0]))) as stranger:
        stranger.sendall(b"dlaunch-000000000000000000000000".ljust(4096))
        with contextlib.suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
    children = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    assert [Path(f"/proc/{pid}/comm").read_text() for pid in children] == ["rank-keeper\n"]
    run.script("go", "")
    assert job.finish().messages == ""


def test_a_rank_may_call_mpirun_itself(run, mpi, mpi_program):
    mpiexec = " ".join(map(str, mpi.mpiexec))
    job = run.run("--nproc-per-node", 2, "sh", "-c", f"[ $RANK = 1 ] || {mpiexec} -n 3 {mpi_program}")
    assert_all_reduced(3, job)


@in_debians
def test_a_rank_may_call_dlaunch_itself(run, mpi_program):
    outer = ("--nproc-per-node", 2, "sh", "-c", '[ $RANK = 1 ] || "$@"', "-", DLAUNCH, *ONE_NODE)
    assert_all_reduced(3, run.run(*outer, mpi_program))
    # Open MPI's worlds of one race for a folder if they share it.
    apart = ("sh", "-c", f"TMPDIR=$(mktemp -d) exec {mpi_program}")
    assert run.run(*outer, "--mpi", "none", *apart).lines == ["reduced 0 of 1: 1"] * 3
    assert run.run(*outer, "--nproc-per-node", 1, *apart).lines == ["reduced 0 of 1: 1"]


def test_a_second_mpi_init_within_a_rank_is_pointed_out(run):
    rank = "for _ in 1 2; do echo cmd=init pmi_version=1 >&$PMI_FD; read <&$PMI_FD; done; exec sleep 600"
    run.start("--nproc-per-node", 2, "bash", "-c", rank).wait_for(r"warning: rank \d on \S+ has called MPI_Init again")


@in_debians
def test_jaxs_variables_leave_mpi_working(run, mpi_program):
    assert_all_reduced(3, run.run(*ONE_NODE, "--framework", "jax", mpi_program))


@in_debians
def test_the_variables_of_a_launcher_that_has_gone_do_not_leak_in(run, mpi_program):
    stale = {
        "PMI_FD": 77,
        "PMI_RANK": 5,
        "PMI_SIZE": 9,
        "PMIX_RANK": 5,
        "PMIX_NAMESPACE": "old",
        "OMPI_MCA_ess": "alps",
    }
    stale.update(PMIX_SERVER_URI4="old.0;tcp4://127.0.0.1:1", MPIR_CVAR_PMI_VERSION=2, OMPI_MCA_pmix="s2")
    assert_all_reduced(3, run.run(*THREE_NODES, mpi_program, env=stale))


@pytest.mark.parametrize(
    ("flags", "pmi1", "pmix"),
    [
        (ONE_NODE, True, True),
        ([*ONE_NODE, "--mpi", "pmi1"], True, False),
        ([*ONE_NODE, "--mpi", "pmix"], False, True),
        ([*ONE_NODE, "--mpi", "none"], False, False),
        ([], False, False),
        (["--mpi", "pmi1"], True, False),
        (["-n", 1], True, True),
        (["-N", 2], True, True),
        ([*THREE_NODES, "--per-node"], False, False),
    ],
)
def test_what_is_offered(run, flags, pmi1, pmix):
    ranks = described(run.run(*flags, *DESCRIBE, env={"I_MPI_PMI_LIBRARY": "/slurm/libpmi.so"}))
    numbers, nothing = column(ranks, "RANK"), [None] * len(ranks)
    assert column(ranks, "PMI_RANK") == (numbers if pmi1 else nothing)
    assert column(ranks, "PMIX_RANK") == (numbers if pmix else nothing)
    assert ("I_MPI_PMI_LIBRARY" in ranks[0]["env"]) == (not pmi1)
    assert column(ranks, "OMPI_COMM_WORLD_RANK") == (
        numbers if {"--mpi", "-n", "-N"} & {*flags} and (pmi1 or pmix) else nothing
    )


@in_open_mpi
@either_shape
def test_two_kinds_of_mpi_in_one_job_are_refused(run, mpi_program, shape):
    rank = f'[ $RANK = 2 ] || exec {mpi_program}; exec "$@"'
    job = run.run(*shape, "sh", "-c", rank, "-", *STAND_IN, 0, code=125)
    assert "the same MPI" in job.err and "PMI-1" in job.err and "PMIx" in job.err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("echo hello", "sent 'hello' to PMI_FD, which is not PMI-1"),
        ("head -c 70000 /dev/zero", "sent a line of more than 65536 bytes"),
        (r"printf 'mcmd=spawn\nnprocs=1\nendcmd\n'", "called MPI_Comm_spawn"),
    ],
)
def test_what_cannot_be_served_ends_the_job_and_says_why(run, words, complaint):
    rank = f"[ $RANK = 1 ] && {words} >&$PMI_FD; exec sleep 600"
    assert re.search(rf"rank 1 on \S+ {complaint}", run.run(*ONE_NODE, "bash", "-c", rank, code=125).err)


def test_a_fence_of_many_messages(run):
    run.script("go", "")
    assert run.run(*THREE_NODES, "--nproc-per-node", 2, *STAND_IN, 150).out.count("shared") == 6


def test_a_fence_outlasts_a_restart_of_the_daemon(run):
    options = ("--secret-file", run.secret(), "--state-dir", run.folder / "state")
    listen = f"127.0.0.1:{free_port()}"
    daemon = run.daemon(*options, listen=listen)
    job = run.start(*THREE_NODES, "--daemon", listen, *options[:2], *STAND_IN, 100)
    job.wait_for("^waiting$", 2)
    daemon.signal(signal.SIGKILL)
    daemon.finish(None)
    run.daemon(*options, listen=listen)
    run.script("go", "")
    assert job.finish().out.count("shared") == 3


@in_debians
def test_the_nccl_example_gets_as_far_as_a_gpu(run, mpi):
    job = run.report("--nproc-per-node", 2, mpi.nccl_example(run.folder), code=1)
    assert "called MPI_Abort with code 1" in job.json["reason"] and re.search("^(CUDA|NCCL): ", job.err, re.MULTILINE)


@in_debians
def test_each_role_is_an_mpi_world_of_its_own(run, mpi_program):
    roles = "".join(f'[roles.r{size}]\ncommand = "{mpi_program}"\nnproc-per-node = {size}\n' for size in (2, 3))
    sums = [line.partition(" of ")[2] for line in run.run("--job", run.script("job.toml", roles)).lines]
    assert sorted(sums) == ["2: 3"] * 2 + ["3: 6"] * 3


@pytest.mark.parametrize(("mpi", "wrong"), [("openmpi-4", "pmi1"), ("mpich-4", "pmix")], indirect=["mpi"])
def test_the_wrong_protocol_is_pointed_out(run, mpi_program, wrong):
    # Only one rank calls it, since Open MPI's worlds of one race for a folder.
    job = run.run("--nproc-per-node", 2, "--mpi", wrong, "--wrap", "true", "--wrap-ranks", 1, mpi_program)
    assert "each rank was a world of one; leave out --mpi" in job.err


@in_debians
def test_a_silent_mpi_job_is_not_sent_to_the_store(run, mpi_program):
    job = run.start(*ONE_NODE, "--stall-warning", SHORT_TIMEOUT, mpi_program, "pause")
    job.ready(3)
    job.wait_for("dlaunch: no output for 5 s")
    assert "MASTER_ADDR" not in job.err
