"""What only the newest Slurm has. The other tests of Slurm run on it too, through the fixture slurm_version."""

import os
import shlex
import sys

import pytest

from support.cluster import cluster_of
from support.peers import missing
from support.slurm import Batch, newest_slurm

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def site():
    """Its settings ask for OOMKillStep, give tasks Cray's variables, and put salloc's shell on a node.

    Slurm ends a step for one kill only under cgroup v2. Here it kills for memory, and hands the setting to its steps.
    """
    if not os.path.isdir("/sys/fs/cgroup/memory"):
        missing("the memory controller of cgroup v1")
    settings = ["TaskPluginParam=OOMKillStep", "MpiDefault=cray_shasta", "LaunchParameters=use_interactive_step"]
    options = ["--slurm=cgroup", "--limit-memory", *(f"--setting={line}" for line in settings)]
    with cluster_of(2, *options, newest_slurm()) as cluster:
        yield cluster


@pytest.fixture
def sbatch(run, site):
    yield lambda *arguments: Batch(run, site, *arguments)
    run.close()
    site.clear()


@pytest.fixture
def greedy(run):
    """In the first attempt, rank 1 takes all the memory that it can get while rank 0 waits."""
    program = """
import os, signal
if os.environ["DLAUNCH_ATTEMPT"] == "0":
    signal.pause() if os.environ["RANK"] == "0" else b"x" * (1 << 30)
print("finished with", os.environ["SLURM_OOM_KILL_STEP"])
"""
    return f"--max-restarts 1 {sys.executable} -IS {run.script('greedy.py', program)}"


def test_the_agents_step_is_spared_and_a_rank_that_is_killed_for_memory_restarts(sbatch, greedy):
    job = sbatch("-N2 --mem=200", f"dlaunch {greedy}").finish()
    assert "was killed by SIGKILL: out of memory; restart 1 of 1" in job.out and "--oom-kill-step" not in job.out
    assert job.out.count("finished with 0") == 2, job


@pytest.mark.parametrize(("option", "warnings"), [("", 1), ("--oom-kill-step=0", 0)])
def test_tasks_are_warned_unless_their_step_is_spared(sbatch, option, warnings):
    job = sbatch("-N2", f"srun {option} dlaunch --max-restarts 1 true").finish()
    assert job.out.count("give srun --oom-kill-step=0") == warnings


@pytest.mark.parametrize("start", ["", "srun", "srun --ntasks-per-node=2"])
def test_crays_plugin_does_not_hide_slurm(sbatch, start):
    script = f"srun -N1 -n1 printenv PALS_RANKID && {start} dlaunch dlaunch-hello"
    assert sbatch("-N2 --mincpus=2 --gres=gpu:2", script).finish().out.count("add up to 6") == 4


def test_the_shell_of_salloc_whose_step_id_is_negative_fans_out(run, site):
    shell = run.script("shell", f"#!/bin/sh\necho step $SLURM_STEP_ID; {site.dlaunch} printenv NODE_RANK >ranks\n")
    salloc = shlex.join(["env", f"SHELL={shell}", "salloc", "-N2", "--gpus=11"])
    assert "step -6" in run.spawn(*site.on("login"), "script", "-qec", salloc, "/dev/null").finish().out
    assert sorted((run.folder / "ranks").read_text().split()) == ["0"] * 8 + ["1"] * 3
