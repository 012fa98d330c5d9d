"""A job that is suspended as a whole goes on when it is resumed, and a node that is suspended alone is still fenced."""

import contextlib
import signal

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.peers import LISTEN
from support.processes import (
    SHORT_TIMEOUT,
    agent_of,
    await_condition,
    await_exit,
    free_port,
    is_alive,
    is_stopped,
    parent_of,
    signal_all,
)

QUICK = ("--heartbeat-timeout", SHORT_TIMEOUT)
LOCAL = ("--launcher", "local", "--nnodes", 2)
# Long enough for a lease to end, and then a wait for nodes.
LONG = 2 * SHORT_TIMEOUT + 2


@contextlib.contextmanager
def suspended(pids):
    signal_all(pids, signal.SIGSTOP)
    yield
    signal_all(pids, signal.SIGCONT)


def node_of(rank):
    return [agent_of(rank), parent_of(rank), rank]


def runs(pid):
    try:
        return is_alive(pid) and not is_stopped(pid)
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_went_on(processes, ranks):
    let_finish(ranks)
    assert [process.finish().messages for process in processes] == [""] * len(processes)
    assert sorted(ranks_of(*processes)) == sorted(ranks)


@pytest.mark.parametrize("daemon", ["embedded", "standing"])
@pytest.mark.parametrize("start", ["launcher", "peers"])
def test_a_suspended_job_resumes_where_it_was(run, start, daemon):
    flags = [*QUICK, "--join-timeout", SHORT_TIMEOUT, "--max-restarts", 1]
    outside = set()
    if daemon == "standing":
        standing = run.daemon()
        flags += ["--daemon", standing.address, "--rdzv-id", "job"]
        outside = {standing.pid}
    elif start == "peers":
        flags += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    if start == "launcher":
        processes = [run.start(*LOCAL, *flags, *ATTEMPTS)]
    else:
        processes = [run.start("--nnodes", 2, "--node-rank", node, *flags, *ATTEMPTS) for node in range(2)]
    ranks = await_round(processes, 2)
    with suspended(set(run.survivors()) - outside):
        run.outlast(LONG)
    run.outlast(SHORT_TIMEOUT + 1)  # A lease that was not renewed would end by now.
    assert_went_on(processes, ranks)


def test_resumed_ranks_stay_stopped_without_the_daemons_word_and_then_die(run):
    daemon = run.daemon()
    flags = ["--daemon", daemon.address, "--rdzv-id", "job", "--nnodes", 2, "--max-restarts", 1, *QUICK]
    peers = [run.start(*flags, "--node-rank", node, *LISTEN) for node in range(2)]
    ranks = [peer.ready(1)[node] for node, peer in enumerate(peers)]
    with suspended([pid for rank in ranks for pid in node_of(rank)]):
        daemon.signal(signal.SIGSTOP)
        run.outlast(SHORT_TIMEOUT + 1)
    # The hold is short, and on a busy machine it may be over before the first look.
    await_condition(lambda: not any(map(runs, ranks)), "the keepers to stop the ranks again")
    signal_all(ranks, signal.SIGUSR1)
    await_exit(*ranks)
    assert not any("got USR1" in peer.out for peer in peers)


def test_the_ranks_of_a_node_that_is_suspended_alone_die_before_the_next_attempt(run):
    job = run.start("--launcher", "local", "--nnodes", "1:2", *QUICK, *ATTEMPTS)
    both = await_round([job], 2)
    with suspended(node_of(both[0].pid)):
        alone = await_round([job], 1, both)
        assert not is_alive(both[0].pid)
    let_finish(await_round([job], 2, alone))
    job.finish()
    run.await_nothing_left()


@pytest.mark.parametrize("nodes", [[], [*LOCAL, *QUICK]], ids=["one node", "two"])
def test_a_suspension_is_no_part_of_the_grace_period(run, nodes):
    job = run.start(*nodes, "--shutdown-timeout", 2 * SHORT_TIMEOUT, *LISTEN, "USR1=0")
    count = 2 if nodes else 1
    ranks = job.ready(count)
    job.signal(signal.SIGTERM)
    job.wait_for("got TERM", count)
    with suspended(run.survivors()):
        run.outlast(2 * SHORT_TIMEOUT + 17)  # The agent gives its keeper 15 s more.
    run.outlast(1)
    signal_all(ranks.values(), signal.SIGUSR1)
    assert job.finish(143).out.count("got USR1") == count
    assert "keeper" not in job.err


def test_a_suspension_is_no_part_of_the_wait_for_other_nodes(run):
    port, flags = free_port(), ["--join-timeout", 3 * SHORT_TIMEOUT, "true"]
    (first,) = run.peers(2, *flags, port=port, ranks=[0])
    first.wait_for("waiting for")
    with suspended(run.survivors()):
        run.outlast(3 * SHORT_TIMEOUT)
    for peer in (*run.peers(2, *flags, port=port, ranks=[1]), first):
        peer.finish()


def test_under_grid_engine_the_other_hosts_wait_for_a_suspended_first_one(run):
    job = run.start(*LOCAL, *QUICK, *ATTEMPTS, env={"SGE_ROOT": "/", "JOB_ID": 1})
    ranks = await_round([job], 2)
    with suspended([job.pid, *node_of(ranks[0].pid)]):
        run.outlast(LONG)
        assert is_stopped(ranks[0].pid)
    assert_went_on([job], ranks)


def test_under_grid_engine_a_suspension_is_no_hang(run):
    flags = [*LOCAL, *QUICK, "--hang-timeout", 2 * SHORT_TIMEOUT]
    job = run.start(*flags, *LISTEN, "TERM=0", env={"SGE_ROOT": "/", "JOB_ID": 1})
    ranks = job.ready(2)
    with suspended([job.pid, *node_of(ranks[0])]):
        run.outlast(3 * SHORT_TIMEOUT)
        job.signal(signal.SIGTERM)
    assert "--hang-timeout" not in job.finish(143).err
