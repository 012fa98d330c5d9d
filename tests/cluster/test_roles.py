"""Roles on several hosts, with real sshd and Slurm. Slurm's GPUs are device files."""

import shlex
import signal

from support.processes import await_exit
from support.roles import HOLD, SAY, SHOW, assert_example_learnt, example, held_pids, job_file, shell
from support.slurm import Batch


def test_the_example_gives_each_role_a_host_over_ssh(run, hosts, torch):
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, "--hosts", "node[01-03]", *example(run)).finish()
    assert_example_learnt(job)
    assert "[trainer 1@node01]" in job.out and "[sampler 1@node02]" in job.out and "dlaunch: role" not in job.messages


def test_roles_count_and_share_the_gpus_of_listed_hosts(run, hosts):
    run.script("hostfile", "node01\nnode02\n")
    words = job_file(
        run,
        {"hostfile": "hostfile", "env": ["CUDA_VISIBLE_DEVICES=0,1,2"]},
        a={"command": SHOW, "nproc-per-node": 2},
        b=shell(f"{SAY} $DLAUNCH_ROLE_A_HOSTS", nnodes=1),
        c={"command": SHOW, "hosts": "node03", "gpu-bind": "none"},
    )
    assert run.spawn(*hosts.on("login"), hosts.dlaunch, *words).finish().lines == [
        "has a 0/4 node01 0,1",
        "has a 1/4 node01 0,1",
        "has a 2/4 node02 0,1",
        "has a 3/4 node02 0,1",
        "has b 0/1 node01 2 node01,node02",
        "has c 0/1 node03 ",
    ]


def test_a_role_on_the_launchers_host_reaches_the_store_of_one_elsewhere(run, hosts):
    theirs = "env MASTER_ADDR=$DLAUNCH_ROLE_FAR_ADDR MASTER_PORT=$DLAUNCH_ROLE_FAR_PORT"
    near = shell(f"until {theirs} {hosts.dlaunchctl} kv get greeting 2>&-; do sleep 0.05; done")
    far = shell(f"{hosts.dlaunchctl} kv set greeting $(hostname); exec sleep 600", hosts="node02", service=True)
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *job_file(run, near=near, far=far)).finish()
    assert job.out.strip() == "node02"


def test_killing_dlaunch_leaves_no_role_on_any_host(run, hosts):
    words = job_file(run, {"hosts": "node[01-03]"}, a={"command": HOLD, "nnodes": 2}, b={"command": HOLD})
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *words)
    pids = held_pids(job, 3)
    job.signal(signal.SIGKILL)
    await_exit(*pids.values())
    hosts.await_no_agents()


def test_roles_run_on_hosts_that_have_neither_dlaunch_nor_the_code(run, rented):
    project = rented.home / "project"
    project.mkdir()
    (project / "show").write_text(f"#!/bin/sh\n{SAY}\n")
    (project / "show").chmod(0o755)
    (project / "job.toml").write_text('command = "./show"\n[roles.a]\n[roles.b]\n')
    words = ["--hosts", "node01,node02", "--sync", "project", "--job", "project/job.toml"]
    job = run.spawn(*rented.as_researcher("login"), rented.dlaunch, *words).finish()
    assert job.lines == [f"has {role} {rank}/2 node0{rank + 1} all" for role in "ab" for rank in range(2)]


def in_allocation(run, slurm, options, words, start=""):
    return Batch(run, slurm, options, f"{start} dlaunch {shlex.join(map(str, words))}")


def test_roles_share_out_a_slurm_allocation_and_restart_together(run, slurm):
    # Slurm runs steps one after another unless they overlap, so each rank waits for all.
    met = "met-$DLAUNCH_ATTEMPT"
    meet = f"touch {met}-$ROLE_NAME$RANK; until [ $(ls {met}-* | wc -l) = 6 ]; do sleep 0.05; done"
    script = f"{meet}; [ $DLAUNCH_ATTEMPT = 1 ] && {SAY}"
    words = job_file(
        run,
        {"max-restarts": 1},
        a=shell(script, nnodes=2, **{"nproc-per-node": 1}),
        b=shell(script, nnodes=1, **{"nproc-per-node": 1}),
        c=shell(script, nnodes=1),
    )
    job = in_allocation(run, slurm, "-w node[01-02] --gres=gpu:4", words).finish()
    assert [line for line in job.lines if line.startswith("has")] == [
        "has a 0/2 node01 0",
        "has a 1/2 node02 0",
        "has b 0/1 node01 1",
        *(f"has c {rank}/3 node02 1,2,3" for rank in range(3)),
    ]


def test_too_few_gpus_in_a_slurm_allocation_are_counted(run, slurm):
    words = job_file(run, a={"command": SHOW}, b={"command": SHOW})
    job = in_allocation(run, slurm, "-N2 --gres=gpu:2", words).finish(2)
    assert "the job needs 5 GPUs, and its nodes have 4; a takes 4" in job.out


def test_roles_are_refused_in_the_tasks_of_srun(run, slurm):
    job = in_allocation(run, slurm, "-N2", job_file(run, a={"command": SHOW}), start="srun").finish(2)
    assert "one dlaunch starts every role" in job.out


def test_roles_are_warned_of_the_time_limit_and_requeued(run, slurm):
    worker = shell("trap 'echo saved; exit 0' USR1; echo ready; while :; do sleep 0.05; done")
    words = job_file(run, {"warn-before": 40, "requeue": 1}, a=worker, server={"command": HOLD, "service": True})
    job = in_allocation(run, slurm, "-N1 --time=60 --open-mode=append", words)
    job.wait_for("ready", 2)
    job.end_in(42)
    job.await_requeue()
    assert "saved\n" in job.text() and "requeue 1 of 1" in job.text()


def test_roles_log_in_with_mpiruns_ssh_arguments(run, hosts):
    words = ["-H", "node01", "-mca", "plm_rsh_args", "-p 1", *job_file(run, a={"command": "true"})]
    assert "port 1: Connection refused" in run.spawn(*hosts.on("login"), hosts.dlaunch, *words).finish(125).err
