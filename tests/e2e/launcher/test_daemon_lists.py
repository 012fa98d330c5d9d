"""--daemon A,B,C: clients follow the leader.

In most of these a stand-in takes the place of the election: a daemon that does not lead is a socket that hangs up,
and the next leader is a real rendezvousd that starts from the last one's state. So a test decides when the lead passes.
"""

import contextlib
import json
import shutil
import signal
import socket
import threading

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.etcd import Etcd
from support.failover import Daemon, leader_of
from support.peers import LISTEN
from support.processes import DLAUNCHCTL, await_condition, free_port, is_alive, is_stopped

# Far longer than a test, so only the silence of the leader can move a client.
LONG_LEASE = ["--heartbeat-timeout", "1h", "--max-restarts", 1]


class Follower:
    """Hangs up on every caller."""

    def __init__(self, port):
        self.calls = 0
        self.listener = socket.create_server(("127.0.0.1", port))
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.listener.accept()[0].close()
                self.calls += 1

    def await_calls(self, count):
        wanted = self.calls + count
        await_condition(lambda: self.calls >= wanted, "calls to a daemon that does not lead")

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()


class Daemons:
    """Three addresses, of which the first leads at the start."""

    def __init__(self, run):
        self.run, self.key = run, run.secret()
        self.ports = [free_port() for _ in range(3)]
        self.addresses = [f"127.0.0.1:{port}" for port in self.ports]
        self.followers = {index: Follower(port) for index, port in enumerate(self.ports)}
        self.state = None
        run.env.update(DLAUNCH_DAEMON=",".join(self.addresses), DLAUNCH_SECRET_FILE=self.key)
        self.elect(0)

    def elect(self, index):
        state = self.run.folder / f"state-{index}"
        if self.state:
            shutil.copytree(self.state, state)
        self.state = state
        self.followers.pop(index).close()
        self.leader = self.run.daemon("--state-dir", state, "--secret-file", self.key, listen=self.addresses[index])

    def lose_leader(self, how):
        self.leader.signal(how)
        if how == signal.SIGKILL:
            self.leader.finish(-how)
        else:
            await_condition(lambda: is_stopped(self.leader.pid), "the leader to freeze")


@pytest.fixture
def daemons(run):
    daemons = Daemons(run)
    yield daemons
    for follower in daemons.followers.values():
        follower.close()


each_loss = pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])


@each_loss
def test_jobs_and_waits_follow_the_leader_twice(run, daemons, how):
    peers = [run.start("--nnodes", 2, "--rdzv-id", "peers", *LONG_LEASE, *ATTEMPTS) for _ in range(2)]
    fan_out = run.start("--launcher", "local", "--nnodes", 2, *LONG_LEASE, *ATTEMPTS)
    waits = [run.spawn(DLAUNCHCTL, *words) for words in (["kv", "wait", "go"], ["barrier", "both", 2])]
    ranks = await_round(peers, 2) + await_round([fan_out], 2)

    for successor in (2, 1):
        assert run.ctl("kv", "add", "leaders").out == f"{3 - successor}\n"
        daemons.lose_leader(how)
        daemons.elect(successor)
        for job, agents in (*((peer, 1) for peer in peers), (fan_out, 2)):
            job.wait_for("reached the job's daemon at .* again", agents * (3 - successor))

    if how == signal.SIGSTOP:
        assert f"{daemons.addresses[0]} fell silent, and {daemons.addresses[2]} leads now" in peers[0].err
    run.ctl("kv", "set", "go", "")
    run.ctl("barrier", "both", 2)
    assert len(json.loads(run.ctl("status", "peers", "--json").out)["ranks"]) == 2
    let_finish(ranks)
    for process in (*peers, fan_out, *waits):
        process.finish()
    assert len(ranks_of(*peers, fan_out)) == 4


def test_a_fan_out_and_a_wait_leave_a_frozen_leader_for_the_one_that_etcd_elects(run):
    etcd = Etcd(run)
    elected = [Daemon(run, etcd.urls) for _ in range(2)]
    run.env["DLAUNCH_DAEMON"] = ", ".join(daemon.address for daemon in elected)
    wait = run.spawn(DLAUNCHCTL, "kv", "wait", "go")
    job = run.start("--launcher", "local", "--nnodes", 2, *LONG_LEASE, *ATTEMPTS)
    ranks = await_round([job], 2)
    leader_of(elected).process.signal(signal.SIGSTOP)
    run.ctl("kv", "set", "go", "")
    wait.finish()
    let_finish(ranks)
    assert len(ranks_of(job.finish())) == 2


def test_a_slow_leader_is_kept_while_no_other_answers(run, daemons):
    job = run.start("--rdzv-id", "slow", *LONG_LEASE, *ATTEMPTS)
    ranks = await_round([job], 1)
    daemons.lose_leader(signal.SIGSTOP)
    daemons.followers[1].await_calls(3)
    daemons.leader.signal(signal.SIGCONT)
    let_finish(ranks)
    assert job.finish().messages == ""


def test_ranks_die_at_the_end_of_their_lease_if_nobody_takes_the_lead(run, daemons):
    flags = ["--nnodes", 2, "--rdzv-id", "fenced", "--heartbeat-timeout", 5, "--max-restarts", 1]
    peers = [run.start(*flags, *ATTEMPTS) for _ in range(2)]
    first = await_round(peers, 2)
    daemons.lose_leader(signal.SIGSTOP)
    await_condition(lambda: not any(is_alive(rank.pid) for rank in first), "the leases to end")
    daemons.elect(1)
    let_finish(await_round(peers, 2, after=first))
    for peer in peers:
        peer.finish()


@each_loss
def test_stop_is_followed_to_its_end_at_the_next_leader(run, daemons, how):
    job = run.start("--rdzv-id", "stubborn", "--shutdown-timeout", "1h", *LONG_LEASE, *LISTEN)
    job.ready(1)
    stop = run.spawn(DLAUNCHCTL, "stop", "stubborn")
    job.wait_for("got TERM")
    daemons.lose_leader(how)
    daemons.elect(1)
    job.wait_for("reached the job's daemon at .* again")
    assert stop.running()
    run.ctl("stop", "--kill", "stubborn")
    assert "stopped job stubborn" in stop.finish().out
    job.finish(128 + signal.SIGTERM)


def test_while_none_leads_each_wait_says_what_each_address_did(run, daemons):
    daemons.lose_leader(signal.SIGKILL)
    dead, follower, _ = daemons.addresses
    job, *commands = [run.start("--rdzv-id", "early", "echo", "ran")] + [
        run.spawn(DLAUNCHCTL, *words) for words in (["jobs"], ["kv", "set", "a", "1"])
    ]
    advice = f"none leads: {dead}: Connection refused; {follower}: it hangs up, .*; check .* etcd's members"
    for process in (job, *commands):
        process.wait_for(f"waiting for .*{advice}")
    daemons.elect(2)
    assert job.finish().out == "ran\n"
    for command in commands:
        command.finish()


def test_the_waits_for_a_leader_end(run, daemons):
    daemons.lose_leader(signal.SIGKILL)
    job = run.start("--join-timeout", 1, "true")
    assert "none leads" in run.ctl("kv", "get", "a", "--timeout", 1, code=125).err
    assert "never reached the job's daemon at " + run.env["DLAUNCH_DAEMON"] in job.finish(124).err


def test_silent_addresses_do_not_delay_the_others(run, daemons):
    """Each would take 5 s to give up, which together is more than the job may wait."""
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(15)]
        run.env["DLAUNCH_DAEMON"] = ",".join([*(f"127.0.0.1:{port}" for port in silent), daemons.addresses[0]])
        assert run.run("--join-timeout", 60, "echo", "ran").out == "ran\n"
        run.ctl("kv", "set", "a", "1")


def test_a_leader_that_refuses_the_key_is_not_waited_for(run, daemons):
    other = ["--secret-file", run.secret("other", "another secret of ample length")]
    for process in (run.run(*other, "true", code=125), run.ctl("jobs", *other, code=125)):
        assert f"{daemons.addresses[0]}: the key was refused" in process.err


def test_lists_as_people_type_them(run):
    def daemon(text):
        return json.loads(run.run("--dry-run=json", "--daemon", text, "true").out)["daemon"]

    assert daemon(" a, b:7 ,[::1]:8,::2,a:29400")["candidates"] == ["a:29400", "b:7", "[::1]:8", "[::2]:29400"]
    assert daemon("a,a") == daemon("a") == {"hosts": ["a"], "ports": [29400]}
    assert "meet at: the leader of a:29400,b:29400\n" in run.run("--dry-run", "--daemon", "a,b", "true").out
    assert "only the last --daemon counts" in run.run("--dry-run", "--daemon", "a", "--daemon", "b", "true").out
    assert "warning" not in run.run("--dry-run", "--daemon", "a", "true", env={"DLAUNCH_DAEMON": "b,c"}).out
    assert "looks like a range" in run.run("--dry-run", "--daemon", "head[1-3]", "true").out


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("a,,b", "lacks a part; is a shell variable unset?"),
        ("a,b,", "lacks a part"),
        ("a:,b", "lacks a part"),
        ("a b", "or several of them with commas, not 'a b'"),
        ("a,b:99999", "not 'b:99999'"),
        ("head[1,2]", "not 'head[1'"),
        ("http://a:2379,http://b:2379", "not 'http://a:2379'"),
        (",".join(f"h{number}" for number in range(17)), "at most 16 daemons"),
    ],
)
def test_a_bad_list_is_refused(run, text, error):
    assert error in run.run("--dry-run", "--daemon", text, "true", code=2).err
    refusal = run.ctl("jobs", env={"DLAUNCH_DAEMON": text}, code=2).err
    assert error in refusal and "DLAUNCH_DAEMON" in refusal
