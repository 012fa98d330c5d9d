"""A rank, a node or the daemon fails."""

import os
import re
import signal
import sys

import pytest

from support import wire
from support.peers import LISTEN
from support.processes import HELLO, SHORT_TIMEOUT, await_exit, free_port, is_alive, parent_of
from support.wire import NativeClient as Native

LOCAL = ("--nnodes", 2, "--launcher", "local")
QUICK = ("--heartbeat-timeout", SHORT_TIMEOUT)


def start_listening_peers(run, count, *arguments):
    peers = run.peers(count, *arguments)
    return peers, [peer.ready(1)[rank] for rank, peer in enumerate(peers)]


def start_daemon_peers(run, daemon, *arguments):
    flags = ["--daemon", daemon.address, "--rdzv-id", "job", "--nnodes", 2, *QUICK]
    peers = [run.start(*flags, "--node-rank", rank, *arguments) for rank in range(2)]
    return peers, [peer.ready(1)[rank] for rank, peer in enumerate(peers)]


def test_a_failed_rank_stops_every_node_with_its_code_and_name(run):
    peers, ranks = start_listening_peers(run, 3, *LISTEN, "ALRM=42", "TERM=1")
    os.kill(ranks[1], signal.SIGALRM)
    for peer in peers:
        cause, rest = peer.finish(42).messages.splitlines()
        assert re.fullmatch(rf"dlaunch: rank 1 on \S+ \(node 1, pid {ranks[1]}\) failed with exit code 42", cause)
        assert rest == "dlaunch: 2 other ranks were stopped"
    assert "got TERM 0" in peers[0].out and "got TERM 2" in peers[2].out


def test_a_rank_killed_by_a_signal_gives_128_plus_that(run):
    job = run.run(*LOCAL, "sh", "-c", "[ $RANK = 0 ] && exec sleep 600; kill -SEGV $$", code=139)
    assert re.fullmatch(
        r"dlaunch: rank 1 on .* was killed by SIGSEGV\ndlaunch: 1 other rank was stopped\n", job.messages
    )


@pytest.mark.parametrize("finished", [0, 1])
def test_a_node_whose_ranks_succeeded_does_not_exit_0_if_the_job_fails(run, finished):
    peers, ranks = start_listening_peers(run, 2, *LISTEN, "USR1=0", "ALRM=9")
    os.kill(ranks[finished], signal.SIGUSR1)
    await_exit(ranks[finished])
    os.kill(ranks[1 - finished], signal.SIGALRM)
    for peer in peers:
        peer.finish(9)


def test_ranks_that_ignore_the_stop_are_killed_and_not_blamed(run):
    job = run.start(*LOCAL, "--shutdown-timeout", "200ms", *LISTEN, "ALRM=5")
    os.kill(job.ready(2)[1], signal.SIGALRM)
    job.finish(5)
    assert run.survivors() == []


def test_a_restart_has_an_empty_store_and_the_same_count_on_every_node(run):
    script = f"{HELLO} && echo attempt $DLAUNCH_ATTEMPT $TORCHELASTIC_RESTART_COUNT && [ $RANK$DLAUNCH_ATTEMPT != 10 ]"
    peers = run.peers(2, "--max-restarts", 3, "sh", "-c", script)
    for peer in peers:
        assert peer.finish().out.endswith("the ranks add up to 1\nattempt 1 1\n")
        assert "restart 1 of 3" in peer.err


def test_the_restart_budget_runs_out(run):
    assert run.run("--max-restarts", 2, "sh", "-c", "echo $DLAUNCH_ATTEMPT; exit 3", code=3).out == "0\n1\n2\n"


@pytest.mark.parametrize("killed", [0, 1])
def test_a_killed_agent_ends_the_job_everywhere(run, killed):
    peers, _ = start_listening_peers(run, 2, *LISTEN, "TERM=0")
    peers[killed].signal(signal.SIGKILL)
    assert re.search(f"lost node (rank )?{killed}", peers[1 - killed].finish(125).err)
    run.await_nothing_left()


@pytest.mark.parametrize("frozen", [0, 1])
def test_a_frozen_agent_is_declared_lost_and_its_keeper_fences_it(run, frozen):
    peers, ranks = start_listening_peers(run, 2, *QUICK, *LISTEN, "TERM=0")
    peers[frozen].signal(signal.SIGSTOP)
    assert re.search(f"no heartbeat .*{SHORT_TIMEOUT} s", peers[1 - frozen].finish(125).err)
    await_exit(ranks[frozen])
    peers[frozen].signal(signal.SIGCONT)
    peers[frozen].finish(125)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_the_launcher_reports_an_agent_that_dies_or_freezes(run, how):
    job = run.start(*LOCAL, *QUICK, *LISTEN, "TERM=0")
    os.kill(parent_of(parent_of(job.ready(2)[1])), how)
    assert "lost node 1" in job.finish(125).err
    run.await_nothing_left()


def test_a_job_on_one_node_survives_being_suspended(run):
    job = run.start("--heartbeat-timeout", "100ms", *LISTEN, "USR1=0")
    job.ready(1)
    job.signal(signal.SIGSTOP)
    run.outlast(2)
    job.signal(signal.SIGCONT)
    job.signal(signal.SIGUSR1)
    job.finish()


def test_a_job_that_cannot_restart_runs_on_through_an_outage_of_its_standing_daemon(run):
    daemon = run.daemon()
    peers, ranks = start_daemon_peers(run, daemon, *LISTEN, "USR1=0")
    daemon.signal(signal.SIGSTOP)
    for peer in peers:
        peer.wait_for("calling it again")
    daemon.signal(signal.SIGCONT)
    for peer in peers:
        peer.wait_for("reached the job's daemon")
    assert all(map(is_alive, ranks))
    for peer in peers:
        peer.signal(signal.SIGUSR1)
    for peer in peers:
        peer.finish()


def test_a_job_that_can_restart_is_fenced_by_an_outage(run):
    daemon = run.daemon()
    peers, ranks = start_daemon_peers(run, daemon, "--max-restarts", 1, "--join-timeout", 2 * SHORT_TIMEOUT, *LISTEN)
    daemon.signal(signal.SIGSTOP)
    await_exit(*ranks)
    for peer in peers:
        assert "no heartbeat was answered" in peer.finish(125).err


def test_after_the_daemon_has_forgotten_a_job_each_node_reports_what_it_knows(run):
    daemon = run.daemon(listen=f"127.0.0.1:{free_port()}")
    peers, ranks = start_daemon_peers(run, daemon, *LISTEN, "USR1=0", "ALRM=6")
    daemon.signal(signal.SIGKILL)
    daemon.finish(None)
    run.daemon(listen=daemon.address)
    for peer in peers:
        peer.wait_for("no longer knows this job; the ranks run on")
    os.kill(ranks[0], signal.SIGUSR1)
    os.kill(ranks[1], signal.SIGALRM)
    assert "succeeded, but" in peers[0].finish(125).err
    peers[1].finish(6)


def test_a_standing_daemon_declares_a_silent_node_lost(run):
    peers, _ = start_daemon_peers(run, run.daemon(), *LISTEN, "TERM=0")
    peers[1].signal(signal.SIGSTOP)
    assert "lost node 1" in peers[0].finish(125).err
    peers[1].signal(signal.SIGCONT)
    assert "lost node 1" in peers[1].finish(125).err


def test_a_flood_of_output_to_a_stalled_reader_costs_no_heartbeat(run):
    read_end, write_end = os.pipe()
    program = (
        "import os; os.write(2, b'ready %d %d\\n' % (int(os.environ['RANK']), os.getpid())); print('x' * 99999999)"
    )
    peers = run.peers(2, *QUICK, sys.executable, "-c", program, stdout=write_end)
    os.close(write_end)
    for peer in peers:
        peer.ready(1)
    run.outlast(SHORT_TIMEOUT + 1)
    with open(read_end, "rb") as reader:
        assert sum(map(len, iter(lambda: reader.read(1 << 20), b""))) == 200_000_000
    for peer in peers:
        peer.finish()


@pytest.mark.heavy
def test_a_flood_of_costly_requests_to_the_store_costs_no_heartbeat(run):
    daemon = run.daemon()
    flooder = Native(daemon.port)
    for batch in range(20):
        keys = [b"%d.%d" % (batch, number) for number in range(10_000)]
        assert flooder.ask(Native.SET, keys, keys)["status"] == Native.OK
    peers, ranks = start_daemon_peers(run, daemon, *LISTEN, "USR1=0")

    flooder.connection.sendall(wire.frame(0, 0, Native.LIST, [b"x"]) * 8000)  # Each looks at every key.
    assert flooder.reply()["values"] == []
    assert Native(daemon.port).ask(Native.GET, [b"1.1"])["values"] == [b"1.1"]
    run.outlast(SHORT_TIMEOUT + 1)
    for rank in ranks:
        os.kill(rank, signal.SIGUSR1)
    for peer in peers:
        assert peer.finish().messages == ""


@pytest.mark.parametrize("frozen", ["agents", "launcher"])
def test_a_fan_out_with_a_standing_daemon_notices_silence_by_itself(run, frozen):
    job = run.start(*LOCAL, *QUICK, "--daemon", run.daemon().address, *LISTEN, "TERM=0")
    ranks = job.ready(2).values()
    if frozen == "launcher":
        job.signal(signal.SIGSTOP)
        await_exit(*ranks)
        job.signal(signal.SIGCONT)
    else:
        for rank in ranks:
            os.kill(parent_of(parent_of(rank)), signal.SIGSTOP)
    assert "lost node" in job.finish(125).err
    await_exit(*ranks)
