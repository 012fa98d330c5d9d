"""--hang-timeout and collectives that time out, with real py-spy, eu-stack and gdb."""

import os
import re
import signal
import sys

import pytest

from support.peers import only_programs
from support.processes import PROGRAMS, SHORT_TIMEOUT

LOCAL = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local", "--stall-warning", "off")


def test_without_the_hook_the_odd_stack_comes_first_and_is_the_cause(run, py_spy):
    job = run.report(
        *LOCAL,
        "--watch",
        "off",
        "--preload",
        "torch",
        "--hang-timeout",
        SHORT_TIMEOUT,
        PROGRAMS / "troubled.py",
        "stuck",
        code=124,
    )
    verdict = f"dlaunch: --hang-timeout passed: no rank has written output for {SHORT_TIMEOUT} s"
    report = job.err[job.err.rindex(verdict) :].splitlines()
    assert job.json["cause"]["rank"] == 2
    assert report[1] == "dlaunch: rank 2 in read_batch; ranks 0-1,3 in all_reduce"
    assert re.fullmatch(r"dlaunch: rank 2 \(\S+, pid \d+\):", report[2]) and "read_batch (troubled.py:" in report[3]
    assert len(report) < 25 and "preload.py" not in job.err
    assert job.json["stacks"].startswith("rank 2 in read_batch")
    assert run.survivors() == []


def test_without_the_hook_the_rank_that_made_a_collective_time_out_is_named(run, py_spy):
    program = """
import datetime, os, torch, torch.distributed as dist
def read_batch(): os.read(os.pipe()[0], 1)
dist.init_process_group("gloo")
if dist.get_rank() == 1:
    open("stuck", "w").close()
    read_batch()
open("stuck").read()
options = dist.AllreduceOptions()
options.timeout = datetime.timedelta(seconds=1)
dist.group.WORLD.allreduce([torch.ones(1)], options).wait()
"""
    os.mkfifo(run.folder / "stuck")
    run.script("late.py", program)
    job = run.report("--nnodes", 2, "--launcher", "local", "--watch", "off", "late.py", code=1)
    assert re.search(r"timed out, and rank 1 \(\S+, pid \d+\) is in read_batch \(late.py:\d\)$", job.json["reason"])
    assert job.json["stacks"].startswith("rank 1 in read_batch") and job.json["cause"]["rank"] == 1
    assert "Timed out" in job.json["first_victim"]["exception"]
    assert run.survivors() == []


@pytest.mark.parametrize("tool", ["eu-stack", pytest.param("gdb", marks=pytest.mark.heavy)])
def test_a_program_that_is_not_python(run, tool):
    env = only_programs(run, "sh", "sleep", "cat", tool)
    script = "if [ $RANK = 3 ]; then cat /dev/fd/3; else sleep 600; fi; true"
    os.mkfifo(run.folder / "fifo")
    job = run.run(*LOCAL, "--hang-timeout", SHORT_TIMEOUT, "sh", "-c", f"exec 3<>fifo; {script}", env=env, code=124)
    assert re.search(r"rank 3 in read; ranks 0-2 in clock_nanosleep\n", job.err)


@pytest.mark.parametrize(
    ("program", "advice"),
    [(["sleep", 600], "install eu-stack"), ([sys.executable, "-Ic", "import time; time.sleep(600)"], "install py-spy")],
)
def test_without_tools_it_says_what_proc_knows_and_what_to_install(run, program, advice):
    job = run.run("--hang-timeout", SHORT_TIMEOUT, *program, env=only_programs(run, "sleep"), code=124)
    assert re.search(r"\w+ \(\S+, state S\)", job.err) and advice in job.err


def test_a_tool_that_hangs_and_a_stopped_rank_cannot_keep_the_job(run):
    env = only_programs(run, "sh", "sleep")
    run.script("path/eu-stack", "#!/bin/sh\nexec sleep 600\n")
    job = run.run("--hang-timeout", SHORT_TIMEOUT, "sh", "-c", "kill -STOP $$", env=env, code=124)
    assert "rank 0 stopped in" in job.err and "eu-stack gave no stack within 10 s" in job.err
    assert run.survivors() == []


def test_a_rank_that_stops_touching_its_file_hangs_the_job_however_the_others_talk(run):
    script = "while :; do echo; touch $DLAUNCH_HEARTBEAT_FILE; [ $RANK = 2 ] && exec sleep 600; sleep 0.05; done"
    job = run.run(*LOCAL, "--hang-timeout", SHORT_TIMEOUT, "sh", "-c", script, code=124)
    assert f"was not touched for {SHORT_TIMEOUT} s (rank 2's" in job.err


def test_what_is_not_a_hang(run):
    flags = ("--hang-timeout", SHORT_TIMEOUT)
    read_end, write_end = os.pipe()
    jobs = [
        run.start(*LOCAL, *flags, "sh", "-c", "[ $RANK = 3 ] || exec sleep 600; while :; do echo; sleep 0.05; done"),
        run.start(*flags, "sh", "-c", "while :; do touch $DLAUNCH_HEARTBEAT_FILE; sleep 0.05; done"),
        run.start(*flags, "yes", stdout=write_end),
    ]
    os.close(write_end)
    run.outlast(2 * SHORT_TIMEOUT)
    assert [job for job in jobs if not job.running() or job.messages] == []
    os.close(read_end)


def test_a_hang_is_restarted_if_allowed_and_its_stacks_are_still_shown(run):
    script = "[ $DLAUNCH_ATTEMPT = 1 ] || exec sleep 600"
    job = run.run("--hang-timeout", SHORT_TIMEOUT, "--max-restarts", 1, "sh", "-c", script)
    assert re.search(r"rank 0 in \w+(.|\n)*restart 1 of 1", job.err)
    run.run("--hang-timeout", SHORT_TIMEOUT, "--max-restarts", 1, "--no-restart-on", 124, "sh", "-c", script, code=124)


def test_a_job_that_was_suspended_has_not_hung(run):
    job = run.start(
        "--hang-timeout", SHORT_TIMEOUT, "sh", "-c", "echo ready 0 $$; while :; do echo tick; sleep 0.05; done"
    )
    rank = job.ready(1)[0]
    for pid in (job.pid, rank):
        os.kill(pid, signal.SIGSTOP)
    run.outlast(SHORT_TIMEOUT + 3)
    ticks = job.out.count("tick")
    os.kill(job.pid, signal.SIGCONT)
    run.outlast(1)  # dlaunch wakes first, and finds no new output.
    os.kill(rank, signal.SIGCONT)
    job.wait_for("tick", ticks + 20)
    assert job.err == ""
