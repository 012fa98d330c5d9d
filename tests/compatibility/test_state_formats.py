"""A state of format 1 becomes one of format 2 in one step, and recorded states of formats 2 and 3 open whole.

tests/data/state-2.db is never made again. It is the state of release 0.1.0 after its conversion and one more event:
in the job "running", node 1's agent exited, and the spare took its place.
tests/data/state-3.db is never made again either. It is that state after `grow_queue_and_value`.
"""

import os
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from compatibility.recorded_agent import ENDED, RecordedAgent
from compatibility.recordings import install_site, recorded
from support.processes import DATA, RENDEZVOUSD
from support.wire import NativeClient as Native

STORED = recorded("stored-jobs.json")
JOB_OF_FORMAT_1, JOB, MEMBER, FORMER_MEMBER = 3, 5, 6, 7
TAILS = [b"a" * 3000, b"b" * 3000, b"c" * 3000]
LOG_HEADER, LOG_FRAME = 32, 24 + 4096


def contents(folder):
    """The format and the entries of a state. They are read from a copy, since opening one applies its log."""
    copy = shutil.copytree(folder, folder.with_name("copy"))
    with closing(sqlite3.connect(copy / "state.db")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        entries = {row[:3]: row[3] for row in database.execute("SELECT kind, user, name, bytes FROM entries")}
    shutil.rmtree(copy)
    return version, entries


def released_state(run, *statements):
    """The release's state with its log applied, so that the next log holds only what the next daemon writes."""
    folder = install_site(run) / "state"
    with closing(sqlite3.connect(folder / "state.db")) as database, database:
        for statement in ("SELECT * FROM commits", *statements):
            database.execute(statement)
    return folder


def agent_of(daemon, name):
    return RecordedAgent(daemon.port, STORED["agents"][name]["job"], STORED["agents"][name]["join"])


def orders_after_opening(run, folder):
    """What each recorded agent is told. An order waits until all before it is saved, so the daemon is then killed."""
    daemon = run.daemon("--state-dir", folder)
    agents = {name: agent_of(daemon, name) for name in STORED["agents"]}
    orders = {name: agent.next_order() for name, agent in agents.items()}
    daemon.signal(signal.SIGKILL)
    daemon.finish(-signal.SIGKILL)
    return orders


RELEASED_ORDERS = {name: stored["order"] for name, stored in STORED["agents"].items()}


def test_the_jobs_are_converted_and_all_else_stays(run):
    folder = released_state(run)
    _, before = contents(folder)
    assert orders_after_opening(run, folder) == RELEASED_ORDERS
    version, after = contents(folder)
    assert version == 2
    assert {key: after[key] for key in after if key[0] < JOB} == {
        key: before[key] for key in before if key[0] != JOB_OF_FORMAT_1
    }
    assert Counter(kind for kind, _, _ in after if kind >= JOB) == {JOB: 5, MEMBER: 5, FORMER_MEMBER: 1}


def test_a_crash_anywhere_in_the_conversion_leaves_one_format_whole(run):
    """Cutting the log short stands in for a crash while it was being written."""
    folder = released_state(run)
    before, count = contents(folder), (folder / "state.count").read_bytes()
    orders_after_opening(run, folder)
    after = contents(folder)

    versions = []
    for size in range(LOG_HEADER, (folder / "state.db-wal").stat().st_size + 1, LOG_FRAME // 2):
        crashed = shutil.copytree(folder, run.folder / f"crashed-{size}")
        os.truncate(crashed / "state.db-wal", size)
        (crashed / "state.count").write_bytes(count)
        left = contents(crashed)
        assert left in (before, after)
        versions.append(left[0])
        assert orders_after_opening(run, crashed) == RELEASED_ORDERS
    assert versions.count(1) > 2 and versions[-1] == 2


def test_a_conversion_that_cannot_be_written_changes_nothing(run):
    """The trigger stands in for a disk that fills up at the end of the batch."""
    trigger = "CREATE TRIGGER full BEFORE UPDATE ON commits BEGIN SELECT RAISE(ABORT, 'no room'); END"
    folder = released_state(run, trigger)
    before = contents(folder)
    daemon = run.daemon("--state-dir", folder)
    daemon.wait_for("cannot write .*no room")
    daemon.signal(signal.SIGTERM)
    daemon.finish()
    assert contents(folder) == before


def test_a_daemon_that_does_not_start_converts_nothing(run):
    folder = released_state(run)
    before = contents(folder)
    taken = run.daemon().address
    run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", "--state-dir", folder, "--metrics-listen", taken).finish(125)
    assert contents(folder) == before


def state_of_format_2(run):
    (run.folder / "state").mkdir()
    return shutil.copy(DATA / "state-2.db", run.folder / "state/state.db").parent


def test_a_state_of_format_2_opens_whole(run):
    folder = state_of_format_2(run)
    assert contents(folder)[0] == 2
    orders = orders_after_opening(run, folder)
    lost = orders.pop("running, node 1")
    assert lost["message"] == "Dismissed" and lost["reason"].startswith("lost node 1")

    next_round = {"attempt": 3, "master_port": 1234}
    expected = RELEASED_ORDERS | {
        "running, node 0": RELEASED_ORDERS["running, node 0"] | next_round,
        "running, spare": RELEASED_ORDERS["running, node 1"] | next_round,
    }
    del expected["running, node 1"]
    assert orders == expected

    client = Native(run.daemon("--state-dir", folder).port)
    assert client.ask(Native.GET, [b"text", b"counter"])["values"] == [b"hello", b"42"]
    assert [client.ask(Native.POP, [b"queue"], token=token)["values"] for token in (b"pop", b"")] == [
        [b"first"],
        [b"second"],
    ]


def grow_queue_and_value(client):
    assert client.ask(Native.PUSH, [b"queue"], [b"pushed"])["status"] == Native.OK
    assert client.ask(Native.POP, [b"queue"])["values"] == [b"second"]
    for tail in TAILS:
        assert client.ask(Native.APPEND, [b"text"], [tail])["status"] == Native.OK


def assert_queue_and_value_have_grown(client):
    assert client.ask(Native.GET, [b"text", b"counter"])["values"] == [b"hello" + b"".join(TAILS), b"42"]
    assert [client.ask(Native.POP, [b"queue"])["values"] for _ in range(3)] == [[b"third"], [b"pushed"], []]


@pytest.mark.parametrize("older_state", [released_state, state_of_format_2])
def test_a_state_becomes_format_3_only_when_a_queue_or_a_long_value_grows(run, older_state):
    folder = older_state(run)
    for version, change in ((2, lambda client: client.ask(Native.SET, [b"plain"], [b""])), (3, grow_queue_and_value)):
        daemon = run.daemon("--state-dir", folder)
        change(Native(daemon.port))
        daemon.signal(signal.SIGKILL)
        daemon.finish(-signal.SIGKILL)
        assert contents(folder)[0] == version
    assert_queue_and_value_have_grown(Native(run.daemon("--state-dir", folder).port))


def test_a_state_of_format_3_opens_whole(run):
    (run.folder / "state").mkdir()
    folder = shutil.copy(DATA / "state-3.db", run.folder / "state/state.db").parent
    assert contents(folder)[0] == 3
    assert_queue_and_value_have_grown(Native(run.daemon("--state-dir", folder).port))


def test_a_state_that_lacks_a_member_is_refused(run):
    folder = state_of_format_2(run)
    with closing(sqlite3.connect(folder / "state.db")) as database, database:
        assert database.execute("DELETE FROM entries WHERE kind = ? AND name = ?", (MEMBER, b"4/2")).rowcount == 1
    before = contents(folder)
    refused = run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", "--state-dir", folder).finish(125)
    assert "it is damaged (the entries of job #4" in refused.err
    assert contents(folder) == before


def test_forgetting_a_job_erases_all_of_its_entries(run):
    folder = state_of_format_2(run)

    def entries_of_the_job():
        return Counter(kind for kind, _, name in contents(folder)[1] if kind >= JOB and name.split(b"/")[0] == b"4")

    assert entries_of_the_job() == {JOB: 1, MEMBER: 2, FORMER_MEMBER: 2}
    # Only one job that has ended is remembered, and a later one takes its place.
    config = run.script("config.json", '{"state_dir": "state", "limits": {"jobs": 1}}')
    daemon = run.daemon("--config", config)
    for names in (["running, node 0", "running, spare"], ["stopping"]):
        agents = [agent_of(daemon, name) for name in names]
        for agent in agents:
            agent.send(ENDED, agent.next_order()["attempt"], 0)
        agents[0].await_order("Verdict")
    Native(daemon.port).ask(Native.SET, [b"saved after all else"], [b""])
    daemon.signal(signal.SIGTERM)
    daemon.finish()
    assert entries_of_the_job() == {}
