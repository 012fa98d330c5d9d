"""Real Grid Engine, as an ordinary user."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

import pytest

from support.cluster import RESEARCHER, cluster_of
from support.peers import assert_all_reduced, provided
from support.processes import PROGRAMS, SHORT_TIMEOUT, await_condition, is_stopped, signal_all

pytestmark = pytest.mark.xdist_group("grid-engine")  # One worker runs them in turn, on one cluster.

LISTENER = f"{sys.executable} -IS listen.py"


@pytest.fixture(scope="module")
def grid():
    with cluster_of(3, "--grid-engine", f"--layer={provided('DLAUNCH_TEST_GRID_ENGINE')}") as cluster:
        shutil.copy(PROGRAMS / "listen.py", cluster.home)
        yield cluster


class Job:
    """A job of `qsub -sync`, whose output is followed as it is written."""

    def __init__(self, run, grid, options, script, where=None):
        self.grid, self.name = grid, f"job-{uuid.uuid4().hex}"
        self.log = grid.home / f"{self.name}.out"
        words = ["qsub", "-N", self.name, "-sync", "y", "-cwd", "-j", "y", "-o", self.log, *shlex.split(options)]
        with open(run.script(self.name, f"PATH={grid.folder}/bin:$PATH\n{script}\n")) as text:
            self.qsub = run.spawn(*(where or grid.as_researcher("login")), *words, stdin=text)

    @property
    def out(self):
        return self.log.read_text() if self.log.exists() else ""

    @property
    def lines(self):
        return sorted(self.out.splitlines())

    def wait_for(self, text, count):
        await_condition(lambda: self.out.count(text) >= count or not self.qsub.running(), f"{text!r} in {self.log}")
        assert self.out.count(text) >= count, self

    def delete(self):
        self.grid.shell("login", f"qdel -u '*' {self.name}")

    def finish(self, code=0):
        ended = self.qsub.finish(None).code
        assert code in (None, ended), self
        return self

    def __repr__(self):
        return f"{self.qsub}\njob: {self.out}"


@pytest.fixture
def qsub(run, grid):
    yield lambda *arguments, **options: Job(run, grid, *arguments, **options)
    grid.shell("login", "qdel -u '*' || true")
    await_condition(lambda: not grid.shell("login", "qstat -u '*'"), "an empty queue")


def processes_on(grid, *hosts):
    """Each one's name and user, by its id."""
    found = {}
    for host in hosts:
        for pid in subprocess.check_output(["ip", "netns", "pids", grid.namespace(host)], text=True).split():
            with contextlib.suppress(OSError):
                found[int(pid)] = Path("/proc", pid, "comm").read_text().strip(), Path("/proc", pid).stat().st_uid
    return found


def await_nothing_left(grid):
    def users():
        return {user for _, user in processes_on(grid, "node01", "node02", "node03").values()}

    await_condition(lambda: RESEARCHER not in users(), "the end of the job's processes")
    assert list(grid.home.glob(".dlaunch-ticket-*")) == []


def test_pytorch_on_hosts_of_two_slots(run, grid, qsub, project):
    assert_all_reduced(3, qsub("-V -pe nodes 6", "dlaunch train.py", where=grid.on("login")).finish())


def test_each_host_gets_one_task_of_grid_engine_with_the_scripts_environment(grid, qsub):
    # Only a task has a job's extra group, by which Grid Engine counts and kills; a login over ssh has none.
    rank = "echo rank $(hostname) $(id -un) $(id -G | wc -w) $PWD $EXPORTED"
    job = qsub("-pe nodes 4", f"export EXPORTED=x; dlaunch sh -c '{rank}'").finish()
    ranks = [line for line in job.lines if line.startswith("rank ")]
    assert ranks == [f"rank node0{node} researcher 2 {grid.home} x" for node in (1, 2, 3)]
    await_nothing_left(grid)


def test_a_failed_rank_gives_the_job_its_exit_code(qsub):
    job = qsub("-pe nodes 2", "dlaunch sh -c '[ $RANK = 0 ] || { echo why >&2; exit 7; }'").finish(7)
    assert "dlaunch: rank 1 on node" in job.out and "| why" in job.out


def test_each_task_of_an_array_is_a_job_of_its_own(qsub):
    job = qsub(
        "-t 1-2 -pe nodes 2", "dlaunch sh -c 'echo task $SGE_TASK_ID $RANK $WORLD_SIZE $DLAUNCH_JOB_ID'"
    ).finish()
    ranks = [line.split()[1:] for line in job.lines if line.startswith("task ")]
    assert [rank[:3] for rank in ranks] == [[task, rank, "2"] for task in "12" for rank in "01"]
    assert len({rank[3] for rank in ranks}) == 2


def test_qdel_leaves_nothing(grid, qsub):
    job = qsub("-pe nodes 3", f"dlaunch sh -c 'setsid sleep 600 & exec {LISTENER}'")
    job.wait_for("ready", 3)
    job.delete()
    job.finish(None)
    await_nothing_left(grid)


def test_the_warning_of_qdel_reaches_a_rank_no_more_often_than_without_dlaunch(grid, qsub):
    # The ranks write to files of their own and never exit, so only the kill ends the chance of another signal.
    starts = {"bare": (1, "RANK=0", 1), "alone": (1, "dlaunch --nproc-per-node 2", 2), "spread": (3, "dlaunch", 3)}
    jobs = [
        qsub(f"-notify -pe nodes {slots}", f"trap : USR2; {start} sh -c 'exec {LISTENER} >>{name}'")
        for name, (slots, start, _) in starts.items()
    ]

    def heard(name, start):
        path = grid.home / name
        return (
            Counter(line for line in path.read_text().splitlines() if line.startswith(start)) if path.exists() else {}
        )

    await_condition(lambda: all(len(heard(name, "ready")) == starts[name][2] for name in starts), "the ranks")
    for job in jobs:
        job.delete()
    for job in jobs:
        job.finish(None)
    await_nothing_left(grid)
    for name, (_, _, ranks) in starts.items():
        counts = heard(name, "got USR2")
        # Grid Engine sends two, which may arrive as one.
        assert sorted(counts) == [f"got USR2 {rank}" for rank in range(ranks)] and max(counts.values()) <= 2, name


def test_a_time_limit_is_named_before_the_ranks_have_ended(grid, qsub):
    job = qsub(f"-l h_rt={6 * SHORT_TIMEOUT} -pe nodes 2 -masterq main@node01", f"dlaunch {LISTENER}")
    job.wait_for("ready", 2)
    # Grid Engine kills the launcher a second or so after the other host's task. Here that waits for the test.
    (daemon,) = (pid for pid, (name, _) in processes_on(grid, "node01").items() if name == "sge_execd")
    os.kill(daemon, signal.SIGSTOP)
    try:
        job.wait_for("waiting for the ranks on node01", 1)
        assert "lost node 1" in job.out and "reached a time limit" in job.out, job
    finally:
        os.kill(daemon, signal.SIGCONT)
    job.finish(None)
    await_nothing_left(grid)


def test_a_job_goes_on_after_a_suspension_that_is_longer_than_its_lease(run, grid, qsub):
    job = qsub("-pe nodes 3", f"dlaunch --heartbeat-timeout {SHORT_TIMEOUT} {LISTENER} USR1=0")
    job.wait_for("ready", 3)
    ranks = [int(line.split()[2]) for line in job.lines if line.startswith("ready")]
    grid.shell("login", f"qmod -sj {job.name}")
    await_condition(lambda: is_stopped(ranks[0]), "the first host's rank to stop")
    run.outlast(2 * SHORT_TIMEOUT + 2)
    grid.shell("login", f"qmod -usj {job.name}")
    await_condition(lambda: not any(map(is_stopped, ranks)), "the ranks to go on")
    signal_all(ranks, signal.SIGUSR1)
    assert job.finish().out.count("got USR1") == 3
