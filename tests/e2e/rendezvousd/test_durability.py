"""rendezvousd with --state-dir outlives its own death."""

import collections
import concurrent.futures
import operator
import os
import random
import shutil
import signal
import sqlite3
import threading
import time
import uuid
from contextlib import closing

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.linearizability import Operation, is_linearizable
from support.processes import DATA, DLAUNCHCTL, RENDEZVOUSD, SHORT_TIMEOUT, await_condition, await_exit, is_alive
from support.site import Site
from support.small_disk import SmallDisk
from support.wire import NativeClient as Native


class PatientClient:
    """Sends each request again, with the same token, until it is answered."""

    def __init__(self, port):
        self.port, self.client, self.retries = port, None, 0

    def ask(self, *arguments, **options):
        token = uuid.uuid4().bytes

        def once():
            try:
                self.client = self.client or Native(self.port)
                return self.client.ask(*arguments, token=token, **options)
            except ConnectionError:
                self.retries += self.client is not None
                self.client = None

        return await_condition(once, "the daemon")

    def perform(self, kind, key, argument):
        if kind == "set":
            assert self.ask(Native.SET, [key], [b"%d" % argument])["status"] == Native.OK
            return None
        if kind == "add":
            return self.ask(Native.ADD, [key], number=argument)["number"]
        if kind == "compare_set":
            values = [b"" if value is None else b"%d" % value for value in argument]
            return self.ask(Native.COMPARE_SET, [key], values)["number"] == 1
        if kind == "erase":
            return self.ask(Native.ERASE, [key])["status"] == Native.OK
        return next(map(int, self.ask(Native.GET, [key])["values"]), None)


def test_the_checker_rejects_a_lost_write_and_a_doubled_add():
    add = Operation(0, 1, "add", 1, 1)
    assert is_linearizable([[add], [Operation(0.5, 2, "get", None, None)]])
    assert not is_linearizable([[add], [Operation(1.5, 2, "get", None, None)]])
    assert not is_linearizable([[add, Operation(2, 3, "add", 1, 3)]])


@pytest.mark.heavy
def test_a_hundred_kills_under_clients_and_a_job(run):
    site, over = Site(run), threading.Event()
    flags = [*site.flags(), "--rdzv-id", "job", "--nnodes", 2, "--max-restarts", 100, *ATTEMPTS]
    peers = [run.start(*flags) for _ in range(2)]
    ranks = await_round(peers, 2)
    steps = [0] * 6  # How many operations each of four workers has made, and how many barriers two members have passed.

    def work(seed):
        dice, client, histories, last = random.Random(seed), PatientClient(site.port), collections.defaultdict(list), {}
        while not over.is_set():
            key = dice.choice([b"counter", b"a", b"b"])
            kind = dice.choice(["add", "get"] if key == b"counter" else ["set", "add", "get", "compare_set", "erase"])
            argument = (last.get(key), dice.randrange(10**6)) if kind == "compare_set" else dice.randrange(1, 10**6)
            began = time.monotonic()
            result = client.perform(kind, key, argument)
            histories[key].append(Operation(began, time.monotonic(), kind, argument, result))
            last[key] = result if kind in ("add", "get") else last.get(key)
            steps[seed] += 1
        return histories, client.retries

    def meet(member):
        """Nobody may pass a barrier before the other has come to it, or be left behind at one."""
        client = PatientClient(site.port)
        for turn in range(1, 10**9):
            leaving = member == 0 and over.is_set()
            client.ask(
                Native.SET, [b"at-%d" % member, b"leaving-%d-%d" % (member, turn % 2)], [b"%d" % turn, b"%d" % leaving]
            )
            assert (
                client.ask(Native.BARRIER, [b"turn"], number=2, member=member, timeout_ms=60_000)["status"] == Native.OK
            )
            other, leaving = client.ask(Native.GET, [b"at-%d" % (1 - member), b"leaving-0-%d" % (turn % 2)])["values"]
            assert int(other) in (turn, turn + 1)
            steps[4 + member] = turn
            if int(leaving):
                return turn

    def await_progress(clients):
        goals = [count + 3 for count in steps]
        await_condition(
            lambda: any(client.done() for client in clients) or all(map(operator.ge, steps, goals)), "every client"
        )

    dice, failures = random.Random(0), 0
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        workers, meeters = [pool.submit(work, seed) for seed in range(4)], [pool.submit(meet, n) for n in range(2)]
        try:
            for kill in range(1000):
                if kill >= 100 and failures > 2:
                    break
                latest = [rank for rank in ranks_of(*peers) if rank.attempt > ranks[0].attempt]
                if len(latest) == 2 or failures == 0:
                    ranks = await_round(peers, 2, ranks) if latest else ranks
                    os.kill(dice.choice(ranks).pid, signal.SIGKILL)
                    failures += 1
                if kill % 2:  # The other kills may fall while the clients are still coming back.
                    await_progress(workers + meeters)
                time.sleep(dice.random() ** 2 * 0.3)  # The random moment.
                site.kill()
                site.start()
        finally:
            over.set()
        results = [worker.result() for worker in workers]
        assert meeters[0].result() == meeters[1].result() > 100

    # A last reading after one more death shows that nothing acknowledged was lost.
    site.kill()
    site.start()
    for key in (b"counter", b"a", b"b"):
        last = Operation(
            time.monotonic(), float("inf"), "get", None, PatientClient(site.port).perform("get", key, None)
        )
        assert is_linearizable([[last], *(histories[key] for histories, _ in results)])
    assert sum(retries for _, retries in results) > 100 and failures > 2

    ranks = await_round(peers, 2, ranks)
    assert ranks[0].restarts == failures
    let_finish(ranks)
    for peer in peers:
        attempts = [rank.attempt for rank in ranks_of(peer.finish())]
        assert attempts == sorted(set(attempts)) and len(attempts) == failures + 1


def start_job(run, site, *flags):
    peers = [
        run.start(*site.flags(), "--rdzv-id", "job", "--nnodes", 2, "--node-rank", n, *flags, *ATTEMPTS) for n in (0, 1)
    ]
    return peers, await_round(peers, 2)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_short_outage_goes_unnoticed(run, how):
    site = Site(run)
    peers, ranks = start_job(run, site, "--max-restarts", 1)
    waits = [run.spawn(DLAUNCHCTL, *words, *site.flags()) for words in (["kv", "wait", "go"], ["barrier", "b", 2])]
    site.daemon.signal(how)
    site.daemon.finish(None)
    site.start()
    run.ctl("kv", "set", "go", "", *site.flags())
    run.ctl("barrier", "b", 2, *site.flags())
    for peer in peers:
        peer.wait_for("reached the job's daemon")
    let_finish(ranks)
    assert [process.finish().out.count("running") for process in peers + waits] == [1, 1, 0, 0]


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_failure_during_the_outage_is_handled_afterwards(run, restarts):
    site = Site(run)
    peers, ranks = start_job(run, site, "--max-restarts", restarts)
    site.kill()
    os.kill(ranks[1].pid, signal.SIGALRM)
    peers[1].wait_for("is waiting for the job's daemon")
    site.start()
    if restarts:
        let_finish(await_round(peers, 2, ranks))
    for peer in peers:
        assert "rank 1 on" in peer.finish(0 if restarts else 3).err


@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_after_a_long_outage_the_job_resumes_and_spends_no_restart(run, outage):
    site = Site(run)
    peers, before = start_job(run, site, "--max-restarts", 1, "--heartbeat-timeout", SHORT_TIMEOUT)
    site.kill() if outage == "killed" else site.daemon.signal(signal.SIGSTOP)
    await_exit(*(rank.pid for rank in before))
    site.start() if outage == "killed" else site.daemon.signal(signal.SIGCONT)
    after = await_round(peers, 2, before)
    assert after[0].restarts == 0 and all(f" {rank.pid} " in peer.out for rank, peer in zip(after, peers, strict=True))
    let_finish(after)
    for peer in peers:
        peer.finish()


def test_a_node_that_died_during_the_outage_is_replaced_after_a_lease(run):
    site = Site(run)
    flags = [*site.flags(), "--rdzv-id", "job", "--nnodes", "1:2", "--heartbeat-timeout", SHORT_TIMEOUT, *ATTEMPTS]
    peers = [run.start(*flags) for _ in range(2)]
    ranks = await_round(peers, 2)
    site.kill()
    first = next(peer for peer in peers if f" {ranks[0].pid} " in peer.out)
    first.signal(signal.SIGKILL)
    site.start()
    let_finish(await_round(peers, 1, ranks))
    assert sorted(peer.finish(None).code for peer in peers) == [-signal.SIGKILL, 0]


def test_a_full_disk_is_named_destroys_nothing_and_passes(run):
    disk = SmallDisk(run)
    daemon = disk.daemon
    flags = ["--daemon", daemon.address]
    run.ctl("kv", "set", "old", "kept", *flags)
    job = run.start(*flags, "--max-restarts", 1, "--heartbeat-timeout", SHORT_TIMEOUT, *ATTEMPTS)
    ranks = await_round([job], 1)
    disk.fill()

    writer = Native(daemon.port)
    writer.send(1, Native.SET, [b"new"], [b"x" * 100_000], token=b"once")
    daemon.wait_for("error: .* cannot write .*state.db': database or disk is full")
    assert "disk is full" in run.ctl("kv", "get", "new", *flags, code=125).err
    assert "disk is full" in run.run(*flags, "true", code=125).err
    assert ": running" in run.ctl("status", *flags).out
    writer = Native(daemon.port)  # The write will be made, so its repetition must not be refused.
    writer.send(1, Native.SET, [b"new"], [b"x" * 100_000], token=b"once")
    run.outlast(SHORT_TIMEOUT + 1)
    assert is_alive(ranks[0].pid)

    disk.make_room()
    assert writer.reply()["status"] == Native.OK
    assert run.ctl("kv", "get", "old", *flags).out == "kept\n"
    let_finish(ranks)
    job.finish()


def test_the_change_that_first_meets_a_full_disk_is_told_of_it(run):
    disk = SmallDisk(run)
    daemon = disk.daemon
    disk.fill()
    error = run.ctl("kv", "set", "k", "x" * 100_000, "--daemon", daemon.address, "--timeout", 0, code=125).err
    assert "disk is full" in error and "the change may yet have been made" in error


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def replace_in_index(path, old, new):
    with closing(sqlite3.connect(path)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE type = 'index'").fetchone()
    overwrite(path, path.read_bytes().index(old, (page - 1) * 4096, page * 4096), new)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: overwrite(path, 0, b"not a database"), "it is damaged"),
        (lambda path: overwrite(path, 4096, b"\xff" * 64), "it is damaged"),
        (lambda path: os.truncate(path, 5000), "it is damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"hello", b"jello")), "'text' has changed"),
        (lambda path: replace_in_index(path, b"text", b"texu"), "its index does not match its entries"),
        (lambda path: replace_in_index(path, b"text", b"aaaa"), "its index does not match its entries"),
        (lambda path: execute(path, "PRAGMA user_version = 4"), "a later rendezvousd wrote it, in format 4"),
        (lambda path: execute(path, "PRAGMA application_id = 1"), "another program's"),
    ],
    ids=["header", "page", "cut", "entry", "index", "index out of order", "newer", "foreign"],
)
def test_a_database_that_cannot_be_used_is_left_as_it_is(run, spoil, message):
    (run.folder / "state").mkdir()
    path = shutil.copy(DATA / "state-1.db", run.folder / "state/state.db")
    spoil(path)
    before = path.read_bytes()
    assert message in run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", "--state-dir", "state").finish(125).err
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: overwrite(folder / "state.db-wal", 0, b"XXXX"),
        lambda folder: overwrite(folder / "state.db-wal", 60_000, b"XXXX"),
        lambda folder: os.truncate(folder / "state.db", 0),
    ],
    ids=["header", "frame", "emptied"],
)
def test_a_damaged_log_is_not_taken_for_a_crash(run, spoil):
    site, folder = Site(run), run.folder / "state"
    client = Native(site.port)
    for number in range(20):
        client.ask(Native.SET, [b"%d" % number], [b"acknowledged"])
    site.kill()
    spoil(folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "it is damaged" in run.spawn(RENDEZVOUSD, "--config", site.config, "--listen", site.address).finish(125).err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_listed_code_during_a_long_outage_still_ends_the_job(run):
    site = Site(run)
    peers, ranks = start_job(run, site, "--max-restarts", 1, "--no-restart-on", 3, "--heartbeat-timeout", SHORT_TIMEOUT)
    site.kill()
    os.kill(ranks[0].pid, signal.SIGALRM)
    await_exit(ranks[1].pid)
    site.start()
    assert [peer.finish(3).out.count("running") for peer in peers] == [1, 1]


def test_a_job_whose_nodes_went_during_the_outage_can_be_stopped(run):
    site = Site(run)
    job = run.start(*site.flags(), "--heartbeat-timeout", SHORT_TIMEOUT, *ATTEMPTS)
    await_round([job], 1)
    site.kill()
    job.signal(signal.SIGKILL)
    site.start()
    run.ctl("stop", *site.flags())
    assert site.jobs()[0]["exit_code"] == 143


def test_two_daemons_never_share_a_state(run):
    site = Site(run)
    assert (
        "another rendezvousd has it"
        in run.spawn(RENDEZVOUSD, "--config", site.config, "--listen", "127.0.0.1:0").finish(125).err
    )
    assert (run.folder / "state/state.db").stat().st_mode & 0o077 == 0


def test_a_database_of_format_1_opens_whole(run):
    """tests/data/state-1.db was written by the first release that had --state-dir, and is never made again."""
    (run.folder / "state").mkdir()
    shutil.copy(DATA / "state-1.db", run.folder / "state/state.db")
    site = Site(run, keep_finished="8760h", limits={"keys": 1})
    client = Native(site.port)
    assert client.ask(Native.GET, [b"text", b"\0\xff", b"counter"])["values"] == [b"hello", b"", b"42"]
    assert client.ask(Native.ADD, [b"counter"], number=42, token=b"receipt")["number"] == 42
    assert [client.ask(Native.POP, [b"queue"])["values"] for _ in range(3)] == [[b"first"], [b"second"], []]
    running = site.jobs()[-1]  # Before it is one that had ended, until that expires.
    facts = {"job_id": "running", "state": "running", "nodes": 2, "world_size": 4, "attempt": 1, "restarts": 1}
    assert facts.items() <= running.items()
    site.kill()

    site.settings = {"state_dir": "state", "key_dir": "keys"}
    (run.folder / "keys").mkdir()
    run.secret("keys/alice.key", "dlaunch-key alice 0123abcd " + "0123456789abcdef" * 4)
    site.start()
    assert run.ctl("kv", "get", "own", *site.flags("alice")).out == "alice's\n"
