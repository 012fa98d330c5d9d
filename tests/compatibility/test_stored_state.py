"""The state that rendezvousd 0.1.0 stored opens whole. Its README says what is in it."""

import json
import signal

import pytest

from compatibility.recorded_agent import ENDED, RANK_FAILED, RecordedAgent
from compatibility.recordings import install_site, recorded
from support.wire import NativeClient as Native

STORED = recorded("stored-jobs.json")


class Restored:
    """A daemon on a copy of the state."""

    def __init__(self, run):
        self.run, self.site = run, install_site(run)
        self.start()

    def start(self, with_keys=False):
        flags = ["--config", self.site / "rendezvousd.json"] if with_keys else ["--state-dir", self.site / "state"]
        self.daemon = self.run.daemon(*flags)

    def restart(self, **options):
        self.daemon.signal(signal.SIGKILL)
        self.daemon.finish(-signal.SIGKILL)
        self.start(**options)

    def ctl(self, *words, key=None):
        secret = self.site / key if key else "none"
        return self.run.ctl(*words, "--daemon", self.daemon.address, "--secret-file", secret).out

    def jobs(self, key=None):
        return json.loads(self.ctl("jobs", "--all", "--json", key=key))["jobs"]

    def agent(self, name):
        return RecordedAgent(self.daemon.port, STORED["agents"][name]["job"], STORED["agents"][name]["join"])


@pytest.fixture(params=["opened once", "opened again"])
def restored(run, request):
    """A daemon may convert the state as it opens it, so what it leaves must be whole too."""
    daemon = Restored(run)
    if request.param == "opened again":
        daemon.ctl("kv", "set", "later", "")
        daemon.restart()
    return daemon


def test_values_and_queues(restored):
    client = Native(restored.daemon.port)
    keys = [b"text", b"\0\xff", b"counter", b"appended", b"large"]
    assert client.ask(Native.GET, keys)["values"] == [b"hello", b"", b"42", b"ab", bytes(range(256)) * 32]
    assert client.ask(Native.GET, [b"erased"])["status"] == Native.MISSING
    assert [client.ask(Native.POP, [b"queue"])["values"] for _ in range(3)] == [[b"second"], [b"third"], []]


def test_a_repeated_request_gets_its_first_reply(restored):
    client = Native(restored.daemon.port)
    assert client.ask(Native.ADD, [b"counter"], number=42, token=b"add")["number"] == 42
    assert client.ask(Native.POP, [b"queue"], token=b"pop")["values"] == [b"first"]
    assert client.ask(Native.BARRIER, [b"passed"], number=2, member=1, token=b"passed-1")["status"] == Native.OK
    reply = client.ask(Native.BARRIER, [b"missed"], number=3, member=1, token=b"missed")
    assert reply["status"] == Native.TIMED_OUT and reply["reason"].endswith("members 0,2 never came")
    assert client.ask(Native.GET, [b"counter"])["values"] == [b"42"]


def test_every_job_is_listed_as_it_was(restored):
    restored.restart(with_keys=True)
    for job, stored in zip(restored.jobs("keys/admin.key"), STORED["jobs"], strict=True):
        assert {name: job[name] for name in stored} == stored


def test_each_key_opens_its_own_users_state(restored):
    restored.restart(with_keys=True)
    for key in ("keys/alice.key", "keys/alice@2.key"):
        assert restored.ctl("kv", "get", "text", key=key) == "alice's\n"
        assert [job["user"] for job in restored.jobs(key)] == ["alice"]
    assert restored.ctl("kv", "get", "text", key="shared.key") == "hello\n"


def test_each_agent_that_returns_gets_the_order_that_it_got_from_the_release(restored):
    agents = {name: restored.agent(name) for name in STORED["agents"]}
    orders = {name: agent.next_order() for name, agent in agents.items()}
    assert orders == {name: stored["order"] for name, stored in STORED["agents"].items()}


def rejoin_running_job(restored):
    agents = [restored.agent(name) for name in ("running, node 0", "running, node 1", "running, spare")]
    attempt, _, _ = (agent.next_order()["attempt"] for agent in agents)
    return agents, attempt


def test_the_running_job_can_succeed(restored):
    agents, attempt = rejoin_running_job(restored)
    for agent in agents[:2]:
        agent.send(ENDED, attempt, 0)
    assert [agent.await_order("Verdict")["exit_code"] for agent in agents] == [0, 0, 0]


@pytest.mark.parametrize(("code", "sequel"), [(3, "OpenStore"), (42, "Verdict")])
def test_the_running_job_keeps_its_terms(restored, code, sequel):
    """It has restarts left, and --no-restart-on 42."""
    agents, attempt = rejoin_running_job(restored)
    agents[1].send(RANK_FAILED, attempt, 2, 1234, code)
    for agent in agents[:2]:
        agent.await_order("Stop")
        agent.send(ENDED, attempt, 1)
    expected = {"attempt": attempt + 1, "world_size": 4} if code == 3 else {"exit_code": 42}
    assert expected.items() <= agents[0].await_order(sequel).items()


def test_the_job_that_was_stopping_ends_with_its_cause(restored):
    agent = restored.agent("stopping")
    agent.send(ENDED, agent.await_order("Stop")["attempt"], 1)
    verdict = agent.await_order("Verdict")
    assert (verdict["exit_code"], verdict["account"]["culprit"]["rank"]) == (3, 1)


def test_a_new_job_gets_a_new_number(run, restored):
    run.run("--daemon", restored.daemon.address, "--rdzv-id", "new", "true")
    assert restored.jobs()[-1]["handle"] == "#7"
