"""dlaunchctl jobs, status, stacks and stop."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from support.peers import LISTEN, missing, stand_in_gpus
from support.processes import DLAUNCH, DLAUNCHCTL, await_condition, await_exit, free_port, open_files, stat_fields

LOCAL = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local")


def listed(run, job_id):
    return [job for job in json.loads(run.ctl("jobs", "--json").out)["jobs"] if job["job_id"] == job_id]


def control_socket(pid):
    def find():
        own = open_files(pid)
        rows = (line.split() for line in Path("/proc/net/unix").read_text().splitlines())
        return ["\0" + row[7][1:] for row in rows if f"socket:[{row[6]}]" in own and "dlaunch-job" in row[-1]]

    return await_condition(find, "the control socket")[0]


@pytest.fixture
def name():
    return uuid.uuid4().hex


def assert_output_is_dated(run, name, first_node, first_rank, began):
    """Each rank's time of silence grows from its own last line, which rank 0 writes anew."""

    def silences():
        return [rank["since_output_ms"] for rank in json.loads(run.ctl("status", name, "--json").out)["ranks"]]

    def ms_since(moment):
        return (time.monotonic() - moment) * 1000 + 1

    await_condition(lambda: min(silences()) > 1000, "a second of silence")
    woken = time.monotonic()
    os.kill(first_rank, signal.SIGUSR2)
    first_node.wait_for("got USR2 0")
    first, *others = silences()
    assert first <= ms_since(woken) and all(1000 < other <= ms_since(began) for other in others)


@pytest.mark.parametrize("way", ["alone", "launcher", "peers", "daemon"])
def test_a_job_is_listed_once_shown_whole_and_stopped_everywhere(run, name, way):
    began, rest = time.monotonic(), ["--rdzv-id", name, *LISTEN, "TERM=0", "USR1=0"]
    if way == "peers":
        processes = run.peers(2, "--nproc-per-node", 2, *rest)
    else:
        flags = {"alone": ["--nproc-per-node", 4], "launcher": LOCAL}.get(way) or [
            *LOCAL,
            "--daemon",
            run.daemon().address,
        ]
        processes = [run.start(*flags, *rest)]
    pids = {rank: pid for process in processes for rank, pid in process.ready(4 // len(processes)).items()}
    os.kill(pids[3], signal.SIGUSR1)
    os.kill(pids[1], signal.SIGSTOP)

    def settled():
        status = json.loads(run.ctl("status", name[:10], "--json").out)
        return [rank["state"] for rank in status["ranks"]] == ["running", "stopped", "running", "exited"] and status

    status = await_condition(settled, "the ranks' states")
    assert [(rank["pid"], rank["host"]) for rank in status["ranks"]] == [
        (pids[n], socket.gethostname()) for n in range(4)
    ]
    assert_output_is_dated(run, name, processes[0], pids[0], began)
    (job,) = listed(run, name)
    assert job["pid"] in [process.pid for process in processes] and (job["state"], job["world_size"]) == ("running", 4)

    run.ctl("stop", job["pid"])
    for process in processes:
        assert "stopped by `dlaunchctl stop`" in process.finish(143).err
    assert listed(run, name) == [] and "you have no job" in run.ctl("status", name, code=1).err


def test_the_pid_of_any_of_its_peers_names_a_job(run, name):
    peers = run.peers(2, "--nproc-per-node", 1, "--rdzv-id", name, *LISTEN)
    for peer in peers:
        peer.ready(1)
    assert [json.loads(run.ctl("status", peer.pid, "--json").out)["job_id"] for peer in peers] == [name, name]


def test_the_tables(run, name):
    job = run.start("--rdzv-id", name + "\x1b[2J", *LISTEN, env=stand_in_gpus("ok ok"))
    pids = job.ready(2)
    assert re.search(rf"^{name}\\x1b\[2J +{job.pid} +running +1 +2 +0 +\d+ s ", run.ctl("jobs").out, re.MULTILINE)
    header, _, second = run.ctl("status", job.pid).out.splitlines()[1:]
    assert header.split() == ["RANK", "NODE", "HOST", "GPU", "PID", "STATE", "LAST", "OUTPUT"]
    assert re.fullmatch(rf"1 +0 +\S+ +[^- ]\S* +{pids[1]} +running +\d+ s ago", second)


def test_stacks_are_grouped_and_the_job_goes_on(run, name, py_spy):
    program = """
import os, signal
def wait(): print("ready", os.environ["RANK"], os.getpid()); signal.sigwaitinfo({signal.SIGUSR1})
def usual(): wait()
def odd(): wait()
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
odd() if os.environ["RANK"] == "2" else usual()
"""
    job = run.start(
        *LOCAL, "--rdzv-id", name, "sh", "-c", f"$PYTHON_EXEC -u {run.script('waits.py', program)}; exit $?"
    )
    pids = job.ready(4)
    groups = json.loads(run.ctl("stacks", name, "--json").out)["groups"]
    assert [(group["ranks"], group["frames"][1]) for group in groups] == [
        ([2], "odd (waits.py:5)"),
        ([0, 1, 3], "usual (waits.py:4)"),
    ]
    assert "ranks 0-1,3:\n    wait (waits.py:3)\n" in run.ctl("stacks", name).out
    for pid in pids.values():
        os.kill(pid, signal.SIGUSR1)
    job.finish()


@pytest.mark.heavy
def test_news_of_many_ranks_passes_in_parts(run, name):
    job = run.start(
        *LOCAL, "--nproc-per-node", 400, "--rdzv-id", name, "sh", "-c", "echo ready $RANK $$; exec sleep 600"
    )
    pids = job.ready(800)

    def shown():
        return {rank["rank"]: rank["pid"] for rank in json.loads(run.ctl("status", name, "--json").out)["ranks"]}

    await_condition(lambda: shown() == pids, "every pid")


def test_a_job_that_is_still_gathering(run, name):
    (peer,) = run.peers(3, "--rdzv-id", name, "true", ranks=[0])
    peer.wait_for("waiting for")
    assert "waiting for nodes: 1 of 3 nodes joined; missing: node ranks 1-2" in run.ctl("status", name).out
    lonely = run.start("--nnodes", 2, "--node-rank", 1, "--master-port", free_port(), "true")
    lonely.wait_for("is waiting")
    assert run.ctl("status", lonely.pid).out.endswith(": waiting\n")
    run.ctl("stop", lonely.pid)
    lonely.finish(143)


def test_a_suspended_job_is_listed_and_can_be_killed(run, name):
    job = run.start("--rdzv-id", name, "--shutdown-timeout", "1h", *LISTEN)
    rank = job.ready(1)[0]
    job.signal(signal.SIGSTOP)
    await_condition(lambda: stat_fields(job.pid)[0] == "T", "the stop")
    assert re.search(rf" {job.pid} +suspended", run.ctl("jobs").out)
    run.ctl("stop", job.pid, "--kill")
    await_exit(rank)
    job.finish(143)


def test_a_suspended_launcher_and_its_agents_are_one_job(run, name):
    job = run.start("--rdzv-id", name, "--heartbeat-timeout", "1h", *LOCAL, *LISTEN)
    job.ready(4)
    job.signal(signal.SIGSTOP)
    await_condition(lambda: stat_fields(job.pid)[0] == "T", "the stop")
    assert [(entry["pid"], entry["state"]) for entry in listed(run, name)] == [(job.pid, "suspended")]
    run.ctl("stop", name, "--kill")
    job.finish(143)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["stauts"], "'stauts'; did you mean status? See dlaunchctl --help"),
        (["docter", "--hosts", "a"], "'docter'; did you mean doctor?"),
        (["kv", "delet", "key"], "'delet'; did you mean delete? See dlaunchctl kv --help"),
        (["ls"], "'ls'; the commands are jobs, status, "),
    ],
)
def test_a_mistyped_command_gets_a_suggestion(run, words, advice):
    assert f"dlaunchctl: unknown command {advice}" in run.ctl(*words, code=2).err


def test_no_name_is_needed_for_ones_only_job_and_others_jobs_are_out_of_reach(run, name):
    if os.geteuid() != 0:
        missing("root, to be another user,")
    theirs = run.start("--rdzv-id", name, *LISTEN)
    theirs.ready(1)
    uid = 50000 + os.getpid() % 10000
    other = ["setpriv", f"--reuid={uid}", "--regid=50000", "--clear-groups"]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        dlaunch, dlaunchctl = (shutil.copy(program, folder) for program in (DLAUNCH, DLAUNCHCTL))

        def as_other(*words):
            return run.spawn(*other, *words, cwd=folder, env={"TMPDIR": None})

        assert "you have no job" in as_other(dlaunchctl, "stop").finish(1).err
        with socket.create_server(
            f"\0dlaunch-job-{uid}-{name}", family=socket.AF_UNIX
        ):  # Root's, under that user's name.
            assert json.loads(as_other(dlaunchctl, "jobs", "--json").finish().out)["jobs"] == []
        knock = (
            f"import socket as s; d = s.socket(s.AF_UNIX); d.connect({control_socket(theirs.pid)!r}); print(d.recv(9))"
        )
        assert as_other(sys.executable, "-c", knock).finish().out == "b''\n"

        mine = [as_other(dlaunch, "sh", "-c", "echo ready 0 $$; exec sleep 600") for _ in range(2)]
        for job in mine:
            job.ready(1)
        assert "name one of these jobs" in as_other(dlaunchctl, "stop").finish(2).err
        as_other(dlaunchctl, "stop", "").finish(2)
        as_other(dlaunchctl, "stop", mine[0].pid).finish()
        assert " running " in as_other(dlaunchctl, "status").finish().out
        as_other(dlaunchctl, "stop").finish()
        for job in mine:
            job.finish(143)
    assert theirs.running()
