"""Agents that somebody else started: meeting, roll call, and mistakes."""

import signal
import socket

import pytest

from support.peers import DESCRIBE, LISTEN, column, described
from support.processes import DLAUNCH, HELLO, SHORT_TIMEOUT, free_port


def test_node_ranks_fix_the_order_whoever_comes_first_and_however_large(run):
    port = free_port()
    peers = []
    for rank, count in ((2, 1), (1, 3), (0, 2)):
        peers += run.peers(3, "--nproc-per-node", count, *DESCRIBE, port=port, ranks=[rank])
    ranks = described(*(peer.finish() for peer in peers))
    assert ["/".join(row) for row in column(ranks, "RANK", "NODE_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")] == [
        *("0/0/0/2", "1/0/1/2", "2/1/0/3", "3/1/1/3", "4/1/2/3", "5/2/0/1")
    ]
    assert set(column(ranks, "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")) == {("127.0.0.1", str(port), "none")}


@pytest.mark.parametrize("host", ["localhost", "::1", "127.0.0.2"])
@pytest.mark.parametrize("style", ["static", "c10d"])
def test_peers_meet_by_name_or_address(run, host, style):
    port = free_port()
    endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    flags = {
        "static": ["--master_addr", host, "--master_port", port],
        "c10d": ["--rdzv_backend=c10d", f"--rdzv_endpoint={endpoint}", "--rdzv_id=j"],
    }[style]
    # c10d ignores the node rank, so scripts often pass the same one everywhere.
    peers = [run.start("--nnodes=2", *flags, "--node_rank", n * (style == "static"), HELLO) for n in range(2)]
    assert sorted(peer.finish().out[:11] for peer in peers) == ["rank 0 of 2", "rank 1 of 2"]


def test_kubeflow_variables_are_enough(run):
    env = {"PET_NNODES": 2, "PET_NPROC_PER_NODE": 2, "PET_MASTER_ADDR": "localhost", "PET_MASTER_PORT": free_port()}
    pods = [run.start(HELLO, env={**env, "PET_NODE_RANK": pod, "RANK": pod, "WORLD_SIZE": 2}) for pod in range(2)]
    assert [len(pod.finish().lines) for pod in pods] == [2, 2]


def test_a_script_can_run_jobs_back_to_back_on_one_port(run):
    command = f"{DLAUNCH} --nnodes 2 --master-port {free_port()} --node-rank $0 {HELLO}"
    nodes = [run.spawn("sh", "-ec", f"for i in $(seq 30); do {command}; done", rank) for rank in range(2)]
    assert [len(node.finish().lines) for node in nodes] == [30, 30]


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0"])
def test_a_standing_daemon_keeps_jobs_apart_and_reuses_finished_ids(run, listen):
    daemon = run.daemon(listen=listen)
    for _ in range(2):
        peers = [run.start("--daemon", daemon.address, "--rdzv-id", job, "--nnodes", 2, HELLO) for job in "abab"]
        assert [len(peer.finish().lines) for peer in peers] == [1] * 4


def test_a_standing_daemon_needs_an_id(run):
    assert "--rdzv-id" in run.run("--daemon", "127.0.0.1", "--nnodes", 2, "--node-rank", 0, "true", code=2).err


def test_the_roll_call_names_missing_nodes_until_they_come(run):
    port = free_port()
    peers = run.peers(4, HELLO, port=port, ranks=[0, 2])
    for peer in peers:
        peer.wait_for(r"^dlaunch: waiting for \d+ s: 2 of 4 nodes joined; missing: node ranks 1,3$")
    for peer in peers + run.peers(4, HELLO, port=port, ranks=[1, 3]):
        peer.finish()


def test_at_the_join_timeout_every_node_exits_124_naming_the_missing(run):
    port = free_port()
    [first] = run.peers(3, "true", port=port, ranks=[0])
    first.wait_for("missing: node ranks 1-2")
    [second] = run.peers(3, "--join-timeout", SHORT_TIMEOUT, "true", port=port, ranks=[1])
    for peer in (first, second):
        assert "--join-timeout passed: 2 of 3 nodes joined; missing: node rank 2" in peer.finish(124).err


def test_a_missing_first_node_is_named_too(run):
    port = free_port()
    [peer] = run.peers(2, "--join-timeout", "5", "true", port=port, ranks=[1])
    waiting, advice, verdict = peer.finish(124).err.splitlines()
    assert f"waiting for node rank 0 at 127.0.0.1:{port}" in waiting and "Connection refused" in waiting
    assert "if this wait goes on: 127.0.0.1 leads each host to itself" in advice
    assert "never reached node rank 0" in verdict and "leads each host to itself" in verdict


@pytest.mark.parametrize("claimed", [0, 1])
def test_two_agents_with_one_node_rank_are_both_named(run, claimed):
    peers = run.peers(3, "true", ranks=[0, claimed] + [1] * claimed)
    for peer in peers:
        error = peer.finish(2).err
        assert f"both claim node rank {claimed}" in error
        assert all(f"(pid {rival.pid})" in error for rival in peers[-2:])


def test_agents_that_disagree_on_nnodes_are_both_named(run):
    port = free_port()
    peers = run.peers(2, "true", port=port, ranks=[0]) + run.peers(3, "true", port=port, ranks=[1])
    for peer in peers:
        error = peer.finish(2).err
        assert f"(pid {peers[0].pid}) has --nnodes 2" in error and f"(pid {peers[1].pid}) has --nnodes 3" in error


def test_a_missing_program_on_one_node_ends_the_job_on_all(run):
    port = free_port()
    [first] = run.peers(2, "echo", "ran", port=port, ranks=[0])
    first.wait_for("waiting")
    for peer in (first, *run.peers(2, "absent", port=port, ranks=[1])):
        assert "cannot find 'absent'" in peer.finish(127).err and peer.out == ""


def test_an_agent_of_another_job_is_refused_and_harms_nothing(run):
    port = free_port()
    [first] = run.peers(2, "--rdzv-id", "ours", HELLO, port=port, ranks=[0])
    for rank in (1, 0):
        [stranger] = run.peers(2, "--rdzv-id", "theirs", HELLO, port=port, ranks=[rank])
        assert "belongs to another job" in stranger.finish(125).err
    for peer in (first, *run.peers(2, "--rdzv-id", "ours", HELLO, port=port, ranks=[1])):
        peer.finish()


def test_a_late_twin_is_refused_and_the_running_job_goes_on(run):
    port = free_port()
    peers = run.peers(2, *LISTEN, "USR1=0", port=port)
    for peer in peers:
        peer.ready(1)
    assert "both claim node rank 1" in run.peers(2, "true", port=port, ranks=[1])[0].finish(2).err
    for peer in peers:
        peer.signal(signal.SIGUSR1)
    for peer in peers:
        peer.finish()


def test_a_killed_agent_can_be_started_again_before_the_round(run):
    port = free_port()
    first, second = run.peers(3, HELLO, port=port, ranks=[0, 1])
    first.wait_for("2 of 3")
    second.signal(signal.SIGKILL)
    second.finish(None)
    for peer in (first, *run.peers(3, HELLO, port=port, ranks=[1, 2])):
        peer.finish()


def test_a_port_that_something_else_holds_is_named(run):
    port = free_port()
    with socket.create_server(("", port)):
        assert f"cannot use port {port}" in run.run("--master-port", port, "true", code=125).err
        [first] = run.peers(2, "true", port=port, ranks=[0])
        first.wait_for(f"cannot listen on port {port}")


def test_peers_with_a_key_refuse_those_without_it(run):
    port, key = free_port(), run.secret()
    [first] = run.peers(2, "--secret-file", key, HELLO, port=port, ranks=[0])
    wrong = ["--secret-file", run.secret("wrong", "another secret of ample length")]
    marked = ["--secret-file", run.secret("marked", "\ufeffa secret of ample length")]
    for flags, message in ((wrong, "the key was refused"), (marked, "byte-order mark"), ([], "requires its key")):
        assert message in run.peers(2, *flags, HELLO, port=port, ranks=[1])[0].finish(125).err
    for peer in (first, *run.peers(2, "--secret-file", key, HELLO, port=port, ranks=[1])):
        peer.finish()
