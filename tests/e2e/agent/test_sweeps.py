"""Several commands on one machine share out its GPUs. None is real: they come from a stand-in for NVML."""

import json
import os
import re
import shlex
import signal
import socket
import sys
from pathlib import Path

import pytest

from support.peers import stand_in_gpus
from support.processes import (
    DLAUNCH,
    SHORT_TIMEOUT,
    agent_of,
    await_condition,
    free_port,
    is_stopped,
    kill_all,
    parent_of,
)
from support.sweeps import HOLD, SAY, SHARES, SHOW, end, gpus_of, holding, ranks_of, seen_by
from support.topology import two_socket_machine

TWO = ["--nproc-per-node", 2]
WAIT = "--wait-for-gpus"


@pytest.fixture(autouse=True)
def four_gpus(run):
    run.env.update(stand_in_gpus("ok ok ok ok"))


def listed(entries):
    return {"CUDA_VISIBLE_DEVICES": entries}


def numbers(job, count):
    return [gpu for _, gpu in gpus_of(job, count)]


def claim_sockets(pid):
    """The names of the claims that this process holds."""
    return set(re.findall(rf" @(dlaunch-claim-\d+-\w+-\w+-\d+-{pid}\b\S*)", Path("/proc/net/unix").read_text()))


def test_commands_that_start_at_once_get_different_gpus_and_ports(run):
    jobs = [run.start(*TWO, *HOLD, env=stand_in_gpus("ok " * 12)) for _ in range(6)]
    assert sorted(int(gpu) for job in jobs for gpu in numbers(job, 2)) == list(range(12))
    assert len({ranks_of(job, 2)[0].port for job in jobs}) == 6
    assert all("warning" not in job.err for job in end(*jobs))
    run.await_nothing_left()
    assert not any(claim_sockets(job.pid) for job in jobs)


@pytest.mark.parametrize(
    ("kinds", "flags", "first", "second"),
    [
        ("ok ok ok ok", "--nproc-per-node 2", ["all 0 0", "all 1 1"], ["2,3 0 0", "2,3 1 1"]),
        ("ok ok ok ok", "--nproc-per-node 2 --gpu-bind single", ["0 0 0", "1 0 0"], ["2 0 0", "3 0 0"]),
        ("ok ok ok ok", "--nproc-per-node 1 --gpus-per-rank 2", ["all 0 0"], ["2,3 0 0"]),
        ("ok", "--nproc-per-node 1 --gpu-bind none", ["all 0 none"], ["all 0 none"]),
        ("mig", "--nproc-per-node 1", ["MIG-100-feed 0 0"], ["MIG-101-feed 0 0"]),
        ("ok other", "--nproc-per-node 1", ["GPU-0-feed,GPU-1-feed 0 0"], ["GPU-1-feed 0 0"]),
        ("ok ok ok ok", "--nproc-per-node 1 --nnodes 2 --launcher local", ["0,1 0 0", "2,3 0 0"], ["1 0 0", "3 0 0"]),
    ],
)
def test_the_first_job_sees_what_it_would_alone_and_the_second_its_own(run, kinds, flags, first, second):
    env = stand_in_gpus(kinds)
    assert seen_by(run.start(*flags.split(), *HOLD, env=env), len(first)) == first
    job = run.run(*flags.split(), *SHOW, env=env)
    assert seen_by(job, len(second)) == second and job.messages == ""


def test_a_job_that_does_not_fit_warns_and_starts(run):
    first = holding(run.start("--rdzv-id", "whole", *HOLD), 4)
    job = run.run(*TWO, *SHOW)
    assert seen_by(job, 2) == ["all 0 0", "all 1 1"]
    assert re.search(f"{SHARES}.* 2 GPUs, with 0 of 4 free.* job whole \\(pid {first.pid}: sh .*{WAIT}", job.err, re.S)


@pytest.mark.parametrize("flags", [TWO, ["--nnodes", 2, "--launcher", "local", "--nproc-per-node", 1]])
def test_a_job_waits_past_the_join_timeout_and_starts_when_another_ends(run, flags):
    first, second = (holding(run.start(*flags, *HOLD), 2) for _ in range(2))
    job = run.start(WAIT, "--join-timeout", SHORT_TIMEOUT * 2, *flags, *SHOW)
    job.wait_for(f"^dlaunch: waiting .*GPU.* held by .*pid {second.pid}: ")
    run.outlast(SHORT_TIMEOUT * 2 + 1)
    assert job.out == "" and json.loads(run.ctl("status", "--json", job.pid).out)["state"] == "waiting"
    end(second)
    assert gpus_of(job.finish(), 2) == gpus_of(second, 2) and "warning" not in job.err and first.running()


@pytest.mark.parametrize("flags", [[], ["--nnodes", 2, "--launcher", "local"]])
def test_a_queue_of_jobs_never_has_two_on_one_gpu(run, flags):
    # Each rank locks its GPU, and fails if another has.
    lock = 'exec 9>"gpu-$CUDA_VISIBLE_DEVICES"; flock -n 9 && sleep 0.1'
    jobs = [run.start(WAIT, *flags, *TWO, "--gpu-bind", "single", "sh", "-c", lock) for _ in range(6)]
    assert all("warning" not in job.finish().err for job in jobs)


@pytest.mark.parametrize("flags", [[], ["--launcher", "local"]])
@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), ("dlaunchctl", 143)])
def test_a_wait_can_be_stopped(run, flags, how, code):
    first = holding(run.start(*flags, *HOLD), 4)
    job = run.start(WAIT, "--report", "report.json", *flags, *SHOW)
    job.wait_for("held by")
    job.signal(signal.SIGUSR1)  # A warning for the ranks, of which there are none.
    if how == "dlaunchctl":
        run.ctl("stop", job.pid)
    else:
        job.signal(how)
    assert job.finish(code).out == "" and json.loads((run.folder / "report.json").read_text())["exit_code"] == code
    end(first)
    run.await_nothing_left()


@pytest.mark.parametrize("flags", [[], ["--launcher", "local"]])
def test_what_could_never_run_is_an_error_at_once(run, flags):
    holding(run.start(*flags, *HOLD), 4)
    error = run.run(WAIT, *flags, "--nproc-per-node", 5, *SHOW, code=125).err
    assert "5 ranks, but only 4 GPUs" in error and "held by" not in error


def test_a_job_with_too_many_ranks_and_no_checks_still_warns_of_sharing(run):
    holding(run.start(*HOLD), 4)
    assert re.search(SHARES, run.run("--no-checks", "--nproc-per-node", 5, *SHOW).err)


def test_a_launcher_runs_although_it_may_not_write_its_claim(run):
    job = run.spawn("sh", "-c", f"(ulimit -f 0; {DLAUNCH} --launcher local true; echo code $?) 2>&1 | cat")
    assert job.finish().out.endswith("code 0\n")


def test_a_launcher_that_is_preempted_while_it_waits_requeues(run):
    answer = "JobState=RUNNING StartTime=1 PreemptTime=2 TimeLimit=UNLIMITED"
    run.script("stand-in/scontrol", f'#!/bin/sh\necho "$1" >>asked; echo {answer}\n')
    env = {"SLURM_JOB_ID": 7, "PATH": f"{run.folder}/stand-in:{run.env['PATH']}"}
    holding(run.start("--launcher", "local", *HOLD, env=env), 4)
    job = run.start(WAIT, "--requeue", 1, "--launcher", "local", *SHOW, env=env)
    job.wait_for("waiting for .* held by")
    job.signal(signal.SIGTERM)
    job.finish(75)
    assert (run.folder / "asked").read_text().split()[-1] == "requeue"


def test_a_missing_program_is_not_waited_for(run):
    holding(run.start(*HOLD), 4)
    assert "held by" not in run.run(WAIT, "./no-such-program", code=127).err


def test_the_gpus_of_a_killed_launcher_are_free_once_its_ranks_are_gone(run):
    first = run.start(*HOLD)
    ranks = [int(rank.pid) for rank in ranks_of(first, 4)]
    alive = " ".join(f"/proc/{pid}" for pid in ranks)
    job = run.start(WAIT, "sh", "-c", f"for rank in {alive}; do [ ! -e $rank ] || exit 1; done")
    job.wait_for("held by")
    first.signal(signal.SIGKILL)
    job.finish()
    run.await_nothing_left()


def test_the_agents_of_a_killed_launcher_hold_the_gpus_while_their_ranks_stop(run):
    first = run.start("--launcher", "local", "sh", "-c", f"trap '' TERM; {SAY}; exec sleep 600")
    rank = int(ranks_of(first, 4)[0].pid)
    job = run.start(WAIT, "--launcher", "local", "sh", "-c", f"[ ! -e /proc/{rank} ]")
    job.wait_for("held by")
    first.signal(signal.SIGKILL)
    job.finish()


def test_a_launcher_outlasts_the_wait_of_its_only_agent(run):
    first = holding(run.start(*HOLD), 4)
    job = run.start(WAIT, "--launcher", "local", "--join-timeout", SHORT_TIMEOUT * 2, *SHOW)
    job.wait_for("waiting on .* held by")
    run.outlast(SHORT_TIMEOUT * 2 + 1)
    assert json.loads(run.ctl("status", "--json", job.pid).out)["state"] == "waiting"
    end(first)
    assert numbers(job.finish(), 4) == list("0123")


def test_a_stopped_job_keeps_its_gpus(run):
    first = run.start(*TWO, *HOLD)
    agent = agent_of(int(ranks_of(first, 2)[0].pid))
    os.kill(agent, signal.SIGSTOP)
    assert numbers(run.run(*TWO, *SHOW), 2) == ["2", "3"]


def test_a_process_that_outlives_its_job_holds_no_claim(run):
    first = run.start("sh", "-c", f"sleep 600 & {SAY}; wait")
    keeper = parent_of(int(ranks_of(first, 4)[0].pid))
    first.signal(signal.SIGSTOP)  # Or it would clean up for its keeper.
    await_condition(lambda: is_stopped(first.pid), "the stop")
    kill_all([keeper])
    kill_all([first.pid])
    assert run.survivors()
    assert not claim_sockets(first.pid) and "held by" not in run.run(WAIT, *SHOW).err


@pytest.mark.parametrize(
    ("flags", "env"),
    [([], listed("2,0")), (["-x", "CUDA_VISIBLE_DEVICES=2,0"], {}), (["--include", "localhost:0,2"], {})],
)
def test_chosen_gpus_are_kept_and_count_as_taken(run, flags, env):
    chosen = [*flags, "--nproc-per-node", 1]
    first = run.start(*chosen, *HOLD, env=env)
    expected = seen_by(first, 1)
    assert expected in (["2,0 0 0"], ["0,2 0 0"])
    assert numbers(run.run(*TWO, *SHOW), 2) == ["1", "3"]
    again = run.run(*chosen, *SHOW, env=env)
    assert seen_by(again, 1) == expected and re.search(f"{SHARES}.*as chosen", again.err)
    waiting = run.start(WAIT, *chosen, *SHOW, env=env)
    waiting.wait_for("held by")
    end(first)
    assert seen_by(waiting.finish(), 1) == expected


def in_pbs_job(run, job, grant, script):
    """As the cgroups hook of PBS starts a script: with a list of the job's GPUs, numbered from 0. There is no NVML."""
    env = {"PBS_JOBID": job, "CUDA_VISIBLE_DEVICES": grant, "LD_LIBRARY_PATH": None, "PATH": run.env["PATH"]}
    return run.spawn("sh", "-c", f"{script} {shlex.join(HOLD)} & wait", env=env)


def test_a_schedulers_list_is_shared_out_within_its_job_and_a_scripts_is_kept(run):
    one = f"{DLAUNCH} --nproc-per-node 1"
    assert seen_by(in_pbs_job(run, "7.pbs", "0,1,2,3", one), 1) == ["0,1,2,3 0 0"]
    assert seen_by(in_pbs_job(run, "7.pbs", "0,1,2,3", f"CUDA_VISIBLE_DEVICES=0,1 {one}"), 1) == ["0,1 0 0"]
    assert seen_by(in_pbs_job(run, "7.pbs", "0,1,2,3", one), 1) == ["2 0 0"]
    assert seen_by(in_pbs_job(run, "8.pbs", "0,1,2,3", one), 1) == ["0,1,2,3 0 0"]


@pytest.mark.parametrize("forget", ["", "env -u DLAUNCH_JOB_ID -u WORLD_SIZE -u RANK"])
def test_a_dlaunch_inside_a_rank_does_not_wait_for_its_parent(run, forget):
    job = run.run("--per-node", *forget.split(), DLAUNCH, *TWO, *SHOW, env={"DLAUNCH_WAIT_FOR_GPUS": 1})
    assert seen_by(job, 2) == ["all 0 0", "all 1 1"] and "held by" not in job.err


def test_a_job_restarts_on_the_same_gpus(run):
    first = holding(run.start(*TWO, *HOLD), 2)
    job = run.start("--max-restarts", 1, *TWO, *HOLD)
    rank = ranks_of(job, 2)[0]
    end(first)
    os.kill(int(rank.pid), signal.SIGKILL)
    assert sorted(numbers(job, 4)) == ["2", "2", "3", "3"]


def test_ranks_start_on_the_cpus_near_the_gpus_that_they_got(run):
    gpus = [
        f'type="PCIDev" pci_busid="0000:{bus}:00.0" pci_type="0302 [10de:1db8] [10de:1db8] a1"' for bus in ("1b", "2b")
    ]
    cpus, machine = two_socket_machine(run, gpus)
    env = stand_in_gpus("ok ok", HWLOC_XMLFILE=machine)
    holding(run.start("--nproc-per-node", 1, *HOLD, env=env), 1)
    show = [sys.executable, "-c", "import os; print(*os.sched_getaffinity(0))"]
    assert run.run("--nproc-per-node", 1, "--numa-binding", "node", *show, env=env).lines == [str(cpus[1])]


def test_the_gpus_of_a_job_that_has_ended_are_not_reported_busy(run):
    state = run.script("gpus", "ok\n")
    env = stand_in_gpus("", STAND_IN_LATER=state)
    first = holding(run.start(*HOLD, env=env), 1)
    state.write_text("busy\n")
    job = run.start(WAIT, *SHOW, env=env)
    job.wait_for("held by")
    state.write_text("ok\n")
    end(first)
    assert "warning" not in job.finish().err


def test_a_dry_run_and_the_doctor_neither_claim_nor_wait(run):
    holding(run.start(*HOLD), 4)
    assert "held by" not in run.run(WAIT, "--dry-run", *SHOW).err
    doctor = run.ctl("doctor", WAIT, code=None)
    assert " 4 " in doctor.out and "held by" not in doctor.out + doctor.err


@pytest.mark.parametrize("flags", [[], ["--launcher", "local"]])
def test_a_detached_job_holds_its_gpus_and_returns_once_it_has_them(run, flags):
    first = run.run("--detach", *flags, *HOLD).out.strip()
    second = run.start("--detach", WAIT, *flags, *HOLD)
    second.wait_for(f"held by job {first}")
    run.ctl("stop", first)
    assert f"held by job {second.finish().out.strip()}" in run.run(*SHOW).err


def test_peers_of_several_nodes_say_that_they_cannot_wait(run):
    port = free_port()
    peers = [run.peers(2, WAIT, *SHOW, port=port, ranks=[rank], env=listed(rank))[0] for rank in (0, 1)]
    assert all(f"{WAIT} has no effect on peers" in peer.finish().err for peer in peers)


@pytest.mark.parametrize(("kind", "counts"), [("dlaunch", True), ("other", False)])
def test_only_dlaunchs_own_kind_of_file_is_read_as_a_claim(run, kind, counts):
    first = holding(run.start(*HOLD), 4)
    (real,) = claim_sockets(first.pid)
    parts = real.split("-")
    claim = Path(f"/proc/{first.pid}/fd/{parts[5]}").read_bytes()
    end(first)
    with open(os.memfd_create(kind), "wb", buffering=0) as file, socket.socket(socket.AF_UNIX) as copy:
        # The claim of an ancestor, such as this process, would be that of an outer job.
        place = f"-0-{run.spawn('sleep', 600, stdin=file).pid}"
        name = ("-".join(parts[:4]) + "-").ljust(len(real) - len(place), "0") + place
        file.write(claim.replace(real.encode(), name.encode()))
        copy.bind(f"\0{name}")
        assert ("held by" in run.run(*SHOW).err) == counts


def test_a_name_that_only_looks_like_a_claim_is_ignored(run):
    first = holding(run.start(*TWO, *HOLD), 2)
    (real,) = claim_sockets(first.pid)
    end(first)
    board = "-".join(real.split("-")[:4])
    with (
        socket.socket(socket.AF_UNIX) as old,
        socket.socket(socket.AF_UNIX) as odd,
        socket.socket(socket.AF_UNIX) as turn,
    ):
        old.bind(f"\0{real}")
        odd.bind(f"\0{board}-x-0-{os.getpid()}-y")
        turn.bind(f"\0{board}")  # It never listens, and never lets go.
        job = run.run(WAIT, *SHOW)
    assert numbers(job, 4) == list("0123") and "held by" not in job.err
