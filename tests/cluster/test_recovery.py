"""Nodes die, freeze and are cut off: over real sshd, as peers, and under real Slurm."""

import os
import shlex
import signal

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish
from support.cluster import cluster_of
from support.processes import PROGRAMS, ROOT, SHORT_TIMEOUT, agent_of, is_alive

QUICK = ("--heartbeat-timeout", SHORT_TIMEOUT)
TRAIN = (ROOT / "examples/train.py", "--steps", 300, "--save-every", 10)


def hosts_of(ranks):
    return [rank.host for rank in ranks]


def test_training_survives_every_kind_of_loss_and_ends_with_the_same_weights(run, hosts, new_torch):
    def launch(*arguments):
        flags = ["--hosts", "node[01-04]", "--nnodes", 2, "--preload", "torch,torch._dynamo", *QUICK]
        return run.spawn(*hosts.on("login"), hosts.dlaunch, *flags, *arguments)

    launch(*TRAIN, "--checkpoint", "undisturbed.pt").finish()
    job = launch("--spares", 2, "--max-restarts", 2, PROGRAMS / "interrupted.py", *TRAIN, "--checkpoint", "broken.pt")
    ranks = await_round([job], 2)
    for rank in (1, 0):
        os.kill(ranks[rank].pid, signal.SIGKILL)
        ranks = await_round([job], 2, ranks)
    assert hosts_of(ranks) == ["node01", "node02"]

    frozen, before = agent_of(ranks[0].pid), ranks
    os.kill(frozen, signal.SIGSTOP)
    ranks = await_round([job], 2, ranks)
    assert ranks[0].host in ("node03", "node04") and ranks[1].host == "node02" and not is_alive(before[0].pid)
    os.kill(frozen, signal.SIGCONT)
    job.wait_for("node01 waits as a spare")

    with hosts.cut_off("node02"):
        before, ranks = ranks, await_round([job], 2, ranks)
        assert sorted(hosts_of(ranks)) == ["node03", "node04"] and not is_alive(before[1].pid)
    job.wait_for("node02 waits as a spare")

    (run.folder / "calm").touch()
    os.kill(agent_of(ranks[1].pid), signal.SIGKILL)
    assert job.finish().out.count("resuming after step") == 5 and "--preload is off" not in job.err
    hosts.await_no_agents()

    compare = """
import torch
one, other = (torch.load(name) for name in ("undisturbed.pt", "broken.pt"))
print(other["step"], all(torch.equal(one["model"][name], other["model"][name]) for name in one["model"]))
"""
    assert run.spawn(new_torch, "-c", compare).finish().out == "300 True\n"


def test_elastic_peers_go_on_without_a_node_that_is_cut_off_and_take_it_back(run, hosts):
    flags = ["--nnodes", "2:3", "--rdzv-backend", "c10d", "--rdzv-endpoint", "node01", "--rdzv-id", "cut", *QUICK]
    peers = [run.spawn(*hosts.on(f"node0{number}"), hosts.dlaunch, *flags, *ATTEMPTS) for number in (1, 2, 3)]
    three = await_round(peers, 3)
    with hosts.cut_off("node02"):
        two = await_round(peers, 2, three)
        assert hosts_of(two) == ["node01", "node03"] and not is_alive(three[hosts_of(three).index("node02")].pid)
    again = await_round(peers, 3, two)
    assert hosts_of(again) == ["node01", "node03", "node02"] and again[0].restarts == 0
    let_finish(again)
    for peer in peers:
        peer.finish()


def test_a_host_that_never_answers_is_left_out(run, hosts):
    flags = ["--hosts", "node01,absent.invalid,node03", "--spares", 1]
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *flags, "hostname").finish()
    assert job.out.count("\n") == 2 and job.lines == ["node01", "node03"]
    assert "warning: cannot start the agent on absent.invalid" in job.err


@pytest.fixture
def slurm(slurm_version):
    """A cluster of the test's own, since Slurm remembers a node that was cut off."""
    with cluster_of(3, "--slurm", *slurm_version) as cluster:
        yield cluster


@pytest.mark.parametrize("starter", ["", "srun --no-kill --kill-on-bad-exit=0"], ids=["fan-out", "srun"])
def test_a_spare_under_slurm(run, slurm, starter):
    command = ["salloc", "-N3", "--no-kill", *shlex.split(starter), slurm.dlaunch, "--nnodes", 2, "--spares", 1, *QUICK]
    job = run.spawn(*slurm.on("login"), *command, *ATTEMPTS)
    ranks = await_round([job], 2)
    with slurm.cut_off("node02"):
        ranks = await_round([job], 2, ranks)
        assert hosts_of(ranks) == ["node01", "node03"]
    job.wait_for("node02 waits as a spare")
    os.kill(agent_of(ranks[1].pid), signal.SIGKILL)
    ranks = await_round([job], 2, ranks)
    assert hosts_of(ranks) == ["node01", "node02"]
    let_finish(ranks)
    # srun exits with the worst of its tasks' codes, and one was killed.
    job.finish(137 if starter else 0)
    slurm.await_no_agents()


@pytest.mark.parametrize("no_kill", [None, "set"])
def test_spares_under_srun_get_one_warning_unless_no_kill_can_be_seen(run, slurm, no_kill):
    variable = [f"SLURM_NO_KILL={no_kill}"] if no_kill else []
    srun = ["env", *variable, "srun", "-N3", slurm.dlaunch]
    job = run.spawn(*slurm.on("login"), *srun, "--spares", 1, "--dry-run", "true").finish()
    assert job.out.count("warning: spares may not help") == (0 if no_kill else 1)
