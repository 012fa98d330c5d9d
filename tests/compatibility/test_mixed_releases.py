"""The real programs of the release and of this tree work together, whichever of the two plays which part."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest

from compatibility.recordings import install_site
from support.attempts import ATTEMPTS, await_round, let_finish
from support.peers import only_programs
from support.processes import BIN, await_condition, free_port, is_alive

RELEASED, NEW = Path(os.environ["DLAUNCH_TEST_RELEASE"]), BIN


def both_ways(first, second):
    ids = [f"released {first}, new {second}", f"new {first}, released {second}"]
    return pytest.mark.parametrize((first, second), [(RELEASED, NEW), (NEW, RELEASED)], ids=ids)


class Daemon:
    """A rendezvousd on the configuration, keys and state that the release stored, and Alice's way to it."""

    def __init__(self, run, programs):
        self.run, self.site, self.address = run, install_site(run), f"127.0.0.1:{free_port()}"
        self.flags = ["--daemon", self.address, "--secret-file", self.site / "keys/alice.key"]
        self.start(programs)

    def start(self, programs):
        config = self.site / "rendezvousd.json"
        self.process = self.run.spawn(programs / "rendezvousd", "--config", config, "--listen", self.address)
        self.process.wait_for("^listening on")

    def ctl(self, programs, *words, code=0):
        return self.run.spawn(programs / "dlaunchctl", *words, *self.flags).finish(code).out


@both_ways("clients", "daemon")
def test_store_commands(run, clients, daemon):
    site = Daemon(run, daemon)
    assert site.ctl(clients, "kv", "get", "text") == "alice's\n"
    assert site.ctl(clients, "kv", "add", "counter", 5) == "5\n"
    assert site.ctl(clients, "kv", "list") == "counter\ntext\n"
    site.ctl(clients, "kv", "get", "absent", code=1)
    waiting = run.spawn(daemon / "dlaunchctl", "barrier", "both", 2, *site.flags)
    site.ctl(clients, "barrier", "both", 2)
    waiting.finish()


@both_ways("clients", "daemon")
def test_a_job_restarts_is_looked_at_and_is_stopped(run, clients, daemon):
    site = Daemon(run, daemon)
    flags = [*site.flags, "--rdzv-id", "mixed", "--nnodes", 2, "--launcher", "local", "--max-restarts", 1]
    job = run.spawn(clients / "dlaunch", *flags, *ATTEMPTS, env=only_programs(run))
    ranks = await_round([job], 2)
    os.kill(ranks[1].pid, signal.SIGALRM)
    ranks = await_round([job], 2, ranks)

    status = json.loads(site.ctl(clients, "status", "mixed", "--json"))
    assert (status["restarts"], [rank["pid"] for rank in status["ranks"]]) == (1, [rank.pid for rank in ranks])
    groups = json.loads(site.ctl(clients, "stacks", "mixed", "--json"))["groups"]
    assert sorted(rank for group in groups for rank in group["ranks"]) == [0, 1]
    site.ctl(clients, "stop", "mixed")
    job.finish(143)
    jobs = json.loads(site.ctl(clients, "jobs", "--all", "--json"))["jobs"]
    assert [(job["job_id"], job["exit_code"]) for job in jobs] == [("running", None), ("mixed", 143)]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("agents", [[RELEASED] * 3, [NEW, RELEASED, NEW]], ids=["released agents", "mixed agents"])
def test_the_daemon_is_upgraded_under_a_running_job(run, agents, how):
    site = Daemon(run, RELEASED)
    flags = [*site.flags, "--rdzv-id", "mixed", "--nnodes", 2, "--spares", 1, "--heartbeat-timeout", "10m"]
    peers = [run.spawn(programs / "dlaunch", *flags, "--max-restarts", 1, *ATTEMPTS) for programs in agents]
    before = await_round(peers, 2)
    await_condition(lambda: json.loads(site.ctl(RELEASED, "status", "mixed", "--json"))["spares"], "the spare")
    site.ctl(RELEASED, "kv", "set", "progress", "epoch 3")

    site.process.signal(how)
    site.process.finish(None)
    site.start(NEW)
    working = [next(peer for peer in peers if f" {rank.pid} " in peer.out) for rank in before]
    for peer in working:
        peer.wait_for("reached the job's daemon")
    assert all(is_alive(rank.pid) for rank in before)
    assert site.ctl(RELEASED, "kv", "get", "progress") == "epoch 3\n"

    # The new daemon knows the spare, and the job's one restart.
    working[1].signal(signal.SIGKILL)
    replaced = await_round(peers, 2, before)
    os.kill(replaced[0].pid, signal.SIGALRM)
    restarted = await_round(peers, 2, replaced)
    assert (replaced[0].restarts, restarted[0].restarts) == (0, 1)
    let_finish(restarted)
    assert sorted(peer.finish(None).code for peer in peers) == [-signal.SIGKILL, 0, 0]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_the_released_daemon_refuses_a_converted_state_and_leaves_it(run, how):
    site = Daemon(run, NEW)
    site.ctl(RELEASED, "kv", "set", "progress", "epoch 3")
    site.process.signal(how)
    site.process.finish(None)

    def files():
        # SQLite makes an empty log as it opens a database.
        return {path: path.read_bytes() for path in (site.site / "state").iterdir() if path.stat().st_size > 0}

    before = files()
    refused = run.spawn(RELEASED / "rendezvousd", "--config", site.site / "rendezvousd.json").finish(125)
    assert "a later rendezvousd wrote it, in format 2" in refused.err and "It has not been changed" in refused.err
    assert files() == before
    site.start(NEW)
    assert site.ctl(RELEASED, "kv", "get", "progress") == "epoch 3\n"


def start_peers(run, first, second, *arguments):
    flags = ["--nnodes", 2, "--master-port", free_port(), "--secret-file", run.secret()]
    return [
        run.spawn(programs / "dlaunch", *flags, "--node-rank", node, *arguments)
        for node, programs in enumerate([first, second])
    ]


@both_ways("first", "second")
def test_ranks_of_both_share_the_first_nodes_store(run, first, second):
    script = '"$0" kv add sum $((RANK + 1)) >/dev/null && "$0" barrier added 4 && "$0" kv get sum'
    for peer in start_peers(run, first, second, "--nproc-per-node", 2, "sh", "-c", script, second / "dlaunchctl"):
        assert peer.finish().lines == ["10", "10"]


@both_ways("first", "second")
def test_peers_agree_on_a_failure(run, first, second):
    script = "[ $RANK = 0 ] && exec sleep 600; echo out of data >&2; exit 3"
    for peer in start_peers(run, first, second, "--max-restarts", 1, "sh", "-c", script):
        assert "rank 1 on" in peer.finish(3).err and "out of data" in peer.err


TWO_HOSTS = ["--hosts", "one@127.0.0.1,two@127.0.0.2", "--network", "lo"]


def ssh_to(run, programs):
    """A PATH with a stand-in for ssh that starts this release, as a host that has it under the same path would."""
    script = f'#!/bin/sh\nfor last; do :; done\nexec {programs}/dlaunch --agent "${{last##* }}"\n'
    return {"PATH": f"{run.script('path/ssh', script).parent}:{os.environ['PATH']}"}


@pytest.mark.parametrize(("option", "value"), [("--chdir", "."), ("--setup", "true"), ("--wrap", "env")])
def test_an_option_for_agents_is_refused_by_a_released_one_and_needs_nothing_of_the_daemon(run, option, value):
    job = run.run(*TWO_HOSTS, option, value, "echo", "ran", env=ssh_to(run, RELEASED), code=125)
    assert f"this job needs '{option}', which the older release on" in job.err and job.out == ""
    flags = [*Daemon(run, RELEASED).flags, "--nnodes", 2, "--launcher", "local"]
    assert run.run(*flags, option, value, "echo", "ran").lines == ["ran", "ran"]


def test_detaching_is_refused_by_a_released_agent_and_needs_nothing_of_the_daemon(run):
    job = run.run(*TWO_HOSTS, "--detach", "true", env=ssh_to(run, RELEASED), code=125)
    assert "this job needs '--detach', which the older release on" in job.err
    flags = [*Daemon(run, RELEASED).flags, "--nnodes", 2, "--launcher", "local"]
    assert run.ctl("logs", "-f", run.run(*flags, "--detach", "echo", "ran").out.strip()).lines == ["ran", "ran"]


def test_a_python_call_is_refused_by_a_released_agent(run):
    with socket.socket(socket.AF_UNIX) as caller:
        caller.bind(f"\0{run.folder}")
        caller.listen()
        job = run.run(*TWO_HOSTS, "--python-call", "train", run.folder, env=ssh_to(run, RELEASED), code=125)
    assert "this job needs '--python-call', which the older release on" in job.err


@both_ways("launcher", "agent")
def test_a_launcher_runs_a_job_through_the_others_agents(run, launcher, agent):
    flags = [*TWO_HOSTS, "--label", "--stdin-rank", 1]
    script = "echo $(readlink /proc/$PPID/exe) $(cat)"
    with run.script("input", "text\n").open() as file:
        job = run.spawn(launcher / "dlaunch", *flags, "sh", "-c", script, env=ssh_to(run, agent), stdin=file).finish()
    program = str((agent / "dlaunch").resolve())
    assert [line.split()[1:] for line in job.lines] == [[program], [program, "text"]]


@both_ways("ctl", "dlaunch")
@pytest.mark.parametrize(
    "shape", [["--nproc-per-node", 2], ["--nnodes", 2, "--launcher", "local"]], ids=["alone", "fan-out"]
)
def test_dlaunchctl_looks_at_and_stops_a_running_dlaunch(run, ctl, dlaunch, shape):
    job = run.spawn(dlaunch / "dlaunch", *shape, *ATTEMPTS, env=only_programs(run))
    ranks = await_round([job], 2)

    def ask(*words):
        return json.loads(run.spawn(ctl / "dlaunchctl", *words, "--json").finish().out)

    assert job.pid in [listed["pid"] for listed in ask("jobs")["jobs"]]
    assert [rank["pid"] for rank in ask("status", job.pid)["ranks"]] == [rank.pid for rank in ranks]
    assert sorted(rank for group in ask("stacks", job.pid)["groups"] for rank in group["ranks"]) == [0, 1]
    run.spawn(ctl / "dlaunchctl", "stop", job.pid).finish()
    job.finish(143)


@both_ways("first", "second")
def test_store_tls_refuses_a_released_peer(run, first, second):
    flags = ["--nnodes", 2, "--master-port", free_port(), "--secret-file", run.secret()]
    peers = {
        programs: run.spawn(
            programs / "dlaunch", *flags, "--node-rank", node, "touch", "ran", env={"DLAUNCH_STORE_TLS": 1}
        )
        for node, programs in enumerate([first, second])
    }
    if first == RELEASED:
        assert "this job needs '--store-tls', which the older release on" in peers[NEW].finish(125).err
    else:
        assert all("upgrade any dlaunch that lacks it" in peer.finish(2).err for peer in peers.values())
    assert not (run.folder / "ran").exists()


def test_store_tls_refuses_a_released_agent_daemon_and_client(run):
    stand_in = run.script(
        "path/ssh", f'#!/bin/sh\nfor last; do :; done\nexec {RELEASED}/dlaunch --agent "${{last##* }}"\n'
    )
    env = {"PATH": f"{stand_in.parent}:{os.environ['PATH']}"}
    for how in (["--hosts", "one@127.0.0.1", "--network", "lo"], Daemon(run, RELEASED).flags):
        assert "this job needs '--store-tls'" in run.run("--store-tls", *how, "true", env=env, code=125).err
    job = run.run("--store-tls", RELEASED / "dlaunchctl", "kv", "list", code=125)
    assert "a libdlaunch or dlaunchctl later than 0.1.0" in job.err


def test_under_the_released_daemon_a_history_has_the_last_attempt_and_no_goodput(run):
    site = Daemon(run, RELEASED)
    job = run.start(*site.flags, "--rdzv-id", "mixed", "--report", "report.json", "--max-restarts", 1, *ATTEMPTS)
    first = await_round([job], 1)
    os.kill(first[0].pid, signal.SIGALRM)
    second = await_round([job], 1, first)
    during = json.loads(site.ctl(NEW, "history", "mixed", "--json"))
    let_finish(second)
    job.finish()
    for document, code in ((during, None), (json.loads((run.folder / "report.json").read_text()), 0)):
        assert [(attempt["attempt"], attempt["exit_code"]) for attempt in document["history"]] == [(1, code)]
        assert (document["goodput"], document["stragglers"]) == (None, [])


def test_an_agent_of_the_release_is_evicted_like_any_other(run):
    site = Daemon(run, NEW)
    flags = [*site.flags, "--rdzv-id", "mixed", "--nnodes", "1:2", "--max-restarts", 2, *ATTEMPTS]
    peers = [run.spawn(NEW / "dlaunch", *flags)]
    ranks = await_round(peers, 1)
    peers.append(run.spawn(RELEASED / "dlaunch", *flags))
    for _ in range(2):
        ranks = await_round(peers, 2, ranks)
        os.kill(ranks[1].pid, signal.SIGALRM)
    let_finish(await_round(peers, 1, ranks))
    assert "evicting" in peers[1].finish().err and "evicted" in peers[0].finish().err


@pytest.mark.parametrize("where", ["daemon", "dlaunch"])
def test_the_release_is_not_taken_to_have_restarted(run, where):
    site = Daemon(run, RELEASED)
    job = run.spawn((NEW if where == "daemon" else RELEASED) / "dlaunch", *site.flags, "--rdzv-id", "mixed", *ATTEMPTS)
    ranks = await_round([job], 1)
    target = ["mixed", *site.flags] if where == "daemon" else [job.pid]
    assert "is of an older release" in run.ctl("restart", *target, code=125).err
    let_finish(ranks)
    job.finish()
