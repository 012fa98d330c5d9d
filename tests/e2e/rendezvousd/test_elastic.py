"""Spares, and jobs that change size."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.peers import LISTEN
from support.processes import (
    DLAUNCHCTL,
    PATIENCE,
    SHORT_TIMEOUT,
    agent_of,
    await_condition,
    await_exit,
    free_port,
    is_alive,
)

QUICK = ("--heartbeat-timeout", SHORT_TIMEOUT, "--rdzv-conf", "last_call_timeout=0.3")


@pytest.fixture(params=["embedded", "standing"])
def peer(request, run):
    """Starts one more peer of the job. The first embeds the daemon, if any does."""
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
    if request.param == "standing":
        meeting = ["--daemon", run.daemon().address]

    def start(nnodes, *flags):
        return run.start(*meeting, "--rdzv-id", "job", "--nnodes", nnodes, *QUICK, *flags, *ATTEMPTS)

    return start


def grown(peer, nnodes, count, *flags):
    """A job that has grown one node at a time, so that the order is known."""
    peers, ranks = [], None
    for size in range(1, count + 1):
        peers.append(peer(nnodes, *flags))
        ranks = await_round(peers, size, ranks)
    return peers, ranks


def agents(ranks):
    return [agent_of(rank.pid) for rank in ranks]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_an_elastic_job_grows_and_goes_on_without_a_node(peer, how):
    peers, before = grown(peer, "1:3", 3)
    assert agents(before) == [process.pid for process in peers]
    peers[1].signal(how)
    after = await_round(peers, 2, before)
    assert not is_alive(before[1].pid)
    assert agents(after) == [peers[0].pid, peers[2].pid] and {rank.restarts for rank in after} == {0}
    peers[0].wait_for("going on with 2 nodes in place of 3")

    if how == signal.SIGSTOP:
        peers[1].signal(signal.SIGCONT)
        after = await_round(peers, 3, after)
        assert agents(after) == [peers[0].pid, peers[2].pid, peers[1].pid]
    let_finish(after)
    codes = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 143, signal.SIGSTOP: 0}
    assert [process.finish(None).code for process in peers] == [0, codes[how], 0]


def test_the_others_get_term_whatever_made_a_node_leave(run):
    flags = ["--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--nnodes", "1:2", *QUICK, *LISTEN, "TERM=0", "INT=0"]
    first = run.start(*flags)
    first.ready(1)
    second = run.start(*flags)
    first.wait_for("ready", 2)
    second.ready(1)
    second.signal(signal.SIGINT)
    first.wait_for("ready", 3)
    assert first.wait_for(r"got (\w+)") == ["TERM", "TERM"] and second.finish(130).wait_for(r"got (\w+)") == ["INT"]


def test_the_loss_of_a_node_that_had_finished_excuses_no_failure(run, peer):
    peers, ranks = grown(peer, "1:2", 2)
    let_finish(ranks[1:])
    await_condition(lambda: "exited 0" in run.spawn(DLAUNCHCTL, "status", peers[0].pid).finish().out, "the rank's end")
    peers[1].signal(signal.SIGTERM)
    peers[1].finish(143)
    os.kill(ranks[0].pid, signal.SIGALRM)
    peers[0].finish(3)


def test_a_killed_agent_is_replaced_without_waiting_for_its_lease(peer):
    peers, before = grown(peer, "1:2", 2, "--heartbeat-timeout", "1h")
    peers[1].signal(signal.SIGKILL)
    await_round(peers, 1, before)
    assert not is_alive(before[1].pid)


def test_a_job_of_a_standing_daemon_outlives_its_first_node(run):
    flags = ["--daemon", run.daemon().address, "--rdzv-id", "job", "--nnodes", "1:2", *QUICK]
    peers, ranks = grown(lambda *_: run.start(*flags, *ATTEMPTS), None, 2)
    peers[0].signal(signal.SIGKILL)
    let_finish(await_round(peers, 1, ranks))
    peers[1].finish()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_job_ends_with_the_peer_that_embeds_its_daemon(run, how):
    flags = ["--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--nnodes", "1:2", *QUICK]
    peers, _ = grown(lambda *_: run.start(*flags, *ATTEMPTS), None, 2)
    peers[0].signal(how)
    peers[1].finish(143 if how == signal.SIGTERM else 125)
    run.await_nothing_left()


def start_pair(peer, nnodes, *flags):
    first = peer(nnodes, *flags)
    first.wait_for("1 of")
    peers = [first, peer(nnodes, *flags)]
    ranks = await_round(peers, 2)
    # Peers of one host are ordered by process id, and those wrap around.
    return sorted(peers, key=lambda process: agents(ranks).index(process.pid)), ranks


def test_the_count_stays_a_multiple(peer):
    flags = ("2:4", "--node-multiple", 2)
    peers, two = start_pair(peer, *flags)
    peers.append(peer(*flags))
    peers[2].wait_for("waits as a spare")
    peers.append(peer(*flags))
    four = await_round(peers, 4, two)
    peers[1].signal(signal.SIGKILL)
    let_finish(await_round(peers, 2, four))
    assert [process.finish(None).code for process in peers] == [0, -signal.SIGKILL, 0, 0]
    assert {rank.world_size for rank in ranks_of(*peers)} == {2, 4}


@pytest.mark.parametrize("rescued", [True, False])
def test_below_the_least_size_it_waits_and_says_so(peer, rescued):
    flags = ("2:3", "--join-timeout", PATIENCE if rescued else 2 * SHORT_TIMEOUT)
    peers, ranks = start_pair(peer, *flags)
    peers[1].signal(signal.SIGKILL)
    peers[0].wait_for("the job needs 2 nodes and has 1; waiting")
    if rescued:
        peers.append(peer(*flags))
        let_finish(await_round(peers, 2, ranks))
    assert ("--join-timeout passed" in peers[0].finish(0 if rescued else 124).err) != rescued


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_peer_beyond_nnodes_is_a_spare(run, peer, how):
    peers, before = start_pair(peer, 2)
    spares = []
    for _ in range(3):
        spares.append(peer(2))
        spares[-1].wait_for("waits as a spare")
    spares[2].signal(signal.SIGTERM)
    spares[2].finish(143)
    # The ranks of a standing daemon's job have no fence until they hear of a spare, with the next heartbeat.
    run.outlast(SHORT_TIMEOUT)

    peers[1].signal(how)
    after = await_round(peers + spares, 2, before)
    assert agents(after) == [peers[0].pid, spares[0].pid] and not is_alive(before[1].pid)
    os.kill(after[0].pid, signal.SIGALRM)
    for process in (peers[0], *spares[:2]):
        process.finish(3)


def test_the_spares_of_a_launcher_take_a_lost_nodes_rank_until_none_is_left(run):
    job = run.start("--launcher", "local", "--nnodes", 3, "--spares", 2, "--nproc-per-node", 2, *ATTEMPTS)
    ranks = await_round([job], 6)
    assert len(json.loads(run.spawn(DLAUNCHCTL, "status", job.pid, "--json").finish().out)["spares"]) == 2
    for node in (0, 1):
        before = agents(ranks)[::2]
        os.kill(before[node], signal.SIGKILL)
        ranks = await_round([job], 6, ranks)
        assert [old == new for old, new in zip(before, agents(ranks)[::2], strict=True)] == [
            n != node for n in range(3)
        ]
    os.kill(agent_of(ranks[4].pid), signal.SIGKILL)
    assert "lost node 2" in job.finish(125).err.splitlines()[-1]
    run.await_nothing_left()


def test_a_launchers_frozen_agent_is_fenced_and_comes_back(run):
    job = run.start("--launcher", "local", "--nnodes", "1:2", *QUICK, *ATTEMPTS)
    both = await_round([job], 2)
    frozen, other = agents(both)
    os.kill(frozen, signal.SIGSTOP)
    alone = await_round([job], 1, both)
    assert not is_alive(both[0].pid)
    run.outlast(SHORT_TIMEOUT + 1)  # By then the launcher has given it up too.
    os.kill(frozen, signal.SIGCONT)
    again = await_round([job], 2, alone)
    assert agents(again) == [other, frozen]
    let_finish(again)
    job.finish()
    run.await_nothing_left()


@pytest.mark.parametrize("target", ["launcher", "every agent", "killed launcher"])
def test_an_elastic_job_can_be_stopped(run, target):
    job = run.start("--launcher", "local", "--nnodes", "1:2", "--spares", 1, "--max-restarts", 3, *ATTEMPTS)
    ranks = await_round([job], 2)
    children = map(int, Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split())
    for pid in children if target == "every agent" else [job.pid]:
        os.kill(pid, signal.SIGKILL if target == "killed launcher" else signal.SIGTERM)
    job.finish(-signal.SIGKILL if target == "killed launcher" else 143)
    await_exit(*(rank.pid for rank in ranks))
    run.await_nothing_left()


def test_a_newcomer_that_does_not_fit_is_turned_away_and_the_job_never_notices(run):
    flags = ["--rdzv-endpoint", f"127.0.0.1:{free_port()}", *QUICK]
    job = run.start(*flags, "--nnodes", "1:3", *ATTEMPTS)
    ranks = await_round([job], 1)
    assert "has --nnodes 1:3 but" in run.run(*flags, "--nnodes", "1:2", "true", code=2).err
    run.run(*flags, "--nnodes", "1:3", "absent", code=127)
    let_finish(ranks)
    assert job.finish().out.count("running") == 1
