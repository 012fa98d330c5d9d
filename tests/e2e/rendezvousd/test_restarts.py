"""--max-restarts."""

import os
import signal

import pytest

from support import wire
from support.attempts import ATTEMPTS, await_round
from support.processes import (
    DLAUNCHCTL,
    SANITIZERS,
    await_condition,
    free_port,
    is_alive,
    listening_addresses,
    memory_kib,
    open_files,
)

LOCAL = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local")


def test_one_budget_for_all_nodes_and_the_same_places(run):
    peers = run.peers(3, "--max-restarts", 2, *ATTEMPTS)
    ranks = None
    for attempt in range(3):
        before, ranks = ranks, await_round(peers, 3, ranks)
        assert {(rank.attempt, rank.restarts) for rank in ranks} == {(attempt, attempt)}
        assert all(f" {rank.pid} " in peer.out for rank, peer in zip(ranks, peers, strict=True))
        assert not any(is_alive(rank.pid) for rank in before or [])
        os.kill(ranks[attempt].pid, signal.SIGALRM)
    for peer in peers:
        peer.finish(3)


def test_nothing_of_an_old_attempt_lives_on_or_stays_connected(run):
    port = free_port()
    script = 'setsid sh -c \'trap "" TERM; echo ready $DLAUNCH_ATTEMPT $$; exec sleep 600\' & exec "$@"'
    job = run.start("--master-port", port, "--max-restarts", 1, "sh", "-c", script, "sh", *ATTEMPTS)
    first, stray = await_round([job], 1), job.ready(1)[0]
    with wire.torch_client(port) as old:
        old.sendall(b"\x01" + wire.torch_string(b"k") + wire.torch_string(b"v") + b"\x03" + wire.torch_string(b"k"))
        assert wire.read_exactly(old, 9) == wire.torch_string(b"v")
        os.kill(first[0].pid, signal.SIGKILL)
        assert await_round([job], 1, first)[0].master_port == port
        assert not is_alive(stray) and wire.is_closed(old)
    client = wire.NativeClient(port)
    assert client.ask(client.GET, [b"k"])["status"] == client.MISSING


def test_an_unpinned_store_moves(run):
    job = run.start("--max-restarts", 4, *ATTEMPTS)
    ranks = await_round([job], 1)
    ports = [ranks[0].master_port]
    for _ in range(4):
        os.kill(ranks[0].pid, signal.SIGKILL)
        ranks = await_round([job], 1, ranks)
        ports.append(ranks[0].master_port)
    assert len(set(ports)) >= 3  # The kernel may pick one again.
    assert {port for _, port in listening_addresses(job.pid)} & set(ports) == {ports[-1]}


def test_a_program_that_fails_at_once_everywhere_backs_off_and_can_be_stopped_meanwhile(run):
    script = f"trap '' TERM; {DLAUNCHCTL} barrier deaf 4; exit 5"  # No rank fails while another can still be stopped.
    job = run.start(*LOCAL, "--max-restarts", 100, "sh", "-c", script)
    pauses = job.wait_for(r"restart \d+ of 100(?: in (\S+ m?s))?", 4)
    assert pauses[0] == "" and [pause for pause in pauses if pause][:1] == ["500 ms"]
    job.wait_for("in 2 s, since it keeps failing at once")
    job.signal(signal.SIGINT)
    job.finish(130)


def test_one_ranks_failures_do_not_back_off(run):
    job = run.run(*LOCAL, "--max-restarts", 5, "sh", "-c", "[ $RANK = 2 ] && exit 5; exec sleep 600", code=5)
    assert "restart 5 of 5\n" in job.err and "keeps failing" not in job.err


@pytest.mark.parametrize(
    ("ending", "code", "attempts"), [("exit 42", 42, 1), ("kill -KILL $$", 137, 1), ("exit 3", 3, 2)]
)
def test_codes_that_end_the_job(run, ending, code, attempts):
    script = f"[ $RANK = 1 ] || exec sleep 600; echo attempt; {ending}"
    job = run.run(*LOCAL, "--max-restarts", 1, "--no-restart-on", "42,137", "sh", "-c", script, code=code)
    assert job.out.count("attempt") == attempts


def test_a_stop_is_never_restarted(run):
    peers = run.peers(2, "--max-restarts", 5, *ATTEMPTS)
    await_round(peers, 2)
    peers[1].signal(signal.SIGTERM)
    assert [peer.finish(143).out.count("running") for peer in peers] == [1, 1]


@pytest.mark.skipif(bool(SANITIZERS), reason="the sanitizers keep freed memory")
@pytest.mark.heavy
@pytest.mark.parametrize("preload", [[], ["--preload", "json"]], ids=["started", "forked"])
def test_500_restarts_leave_no_trace(run, preload):
    program = """
import os, _signal as signal  # The module `signal` would double the time to start.
attempt = int(os.environ["DLAUNCH_ATTEMPT"])
open(os.environ["DLAUNCH_HEARTBEAT_FILE"], "w").close()
if attempt in (50, 500):
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    os.write(1, f"paused {attempt} {os.getpid()}\\n".encode())
    signal.sigwait({signal.SIGUSR1})
if attempt < 500:
    os.kill(os.getpid(), signal.SIGKILL) if os.environ["RANK"] == "1" or attempt == 50 else signal.pause()
"""
    flags = ["--nnodes", 2, "--launcher", "local", "--log-dir", "logs", "--tee", 3, "--max-restarts", 500]
    job = run.start(*flags, *preload, run.script("dies.py", program), env={"PYTHON_EXEC": "/usr/bin/python3"})

    def pause_at(attempt):
        ranks = [int(pid) for pid in job.wait_for(rf"paused {attempt} (\d+)", 2)]
        return ranks, set(run.survivors()) - set(ranks), len(list(run.scratch.glob("dlaunch-*/*")))

    ranks, processes, files = pause_at(50)
    before = {pid: (len(open_files(pid)), memory_kib(pid, "RssAnon")) for pid in processes}
    os.kill(ranks[0], signal.SIGUSR1)  # It dies, and takes the other with it.

    ranks, *rest = pause_at(500)
    assert rest == [processes, files]
    for pid, (descriptors, memory) in before.items():
        assert memory_kib(pid, "RssAnon") <= memory + 256
        # For a moment it may hold copies of the last rank's streams, or a call from another test's dlaunchctl.
        await_condition(
            lambda pid=pid, most=descriptors + 4: len(open_files(pid)) <= most, f"{descriptors} descriptors"
        )
    for pid in ranks:
        os.kill(pid, signal.SIGUSR1)
    job.finish()
