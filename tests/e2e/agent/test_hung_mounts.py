"""TERM is obeyed beside a mount that hangs: a FUSE mount whose server never answers, in a namespace of its own."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.peers import LISTEN, missing
from support.processes import DLAUNCH, await_condition

FAN_OUT = ["--launcher", "local", "--nnodes", 1]
BOTH_WAYS = pytest.mark.parametrize("mode", [[], FAN_OUT], ids=["alone", "fan-out"])

SERVER = """
echo ready; read -r folder; exec 9<>/dev/fuse
mount -cin -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung "$folder" && echo mounted && exec sleep 600
"""


class Mounts:
    def __init__(self, run):
        self.run = run
        self.server = run.spawn("unshare", "--mount", "sh", "-c", SERVER, stdin=subprocess.PIPE)
        self.server.wait_for("ready")

    def hang(self, folder):
        with self.server.popen.stdin as orders:
            orders.write(f"{folder}\n".encode())
        self.server.wait_for("mounted")

    def start(self, *arguments, **options):
        enter = ["nsenter", "--mount", "--target", self.server.pid, "env", "-C", self.run.folder]
        return self.run.spawn(*enter, DLAUNCH, *arguments, **options)

    def await_blocked_call(self):
        def is_blocked():
            with contextlib.suppress(OSError):
                threads = (file for pid in self.run.survivors() for file in Path(f"/proc/{pid}/task").glob("*/wchan"))
                return any("fuse" in file.read_text() for file in threads)
            return False

        await_condition(is_blocked, "a call that blocks")

    def await_job_gone(self):
        await_condition(lambda: self.run.survivors() == [self.server.pid], "the job's processes to end")


@pytest.fixture
def mounts(run):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        missing("root with /dev/fuse")
    return Mounts(run)


@BOTH_WAYS
def test_tmpdir_hangs_from_the_start(run, mounts, mode):
    mounts.hang(run.scratch)
    job = mounts.start(*mode, "true")
    mounts.await_blocked_call()
    job.signal(signal.SIGTERM)
    assert "stopped by SIGTERM" in job.finish(143).err
    mounts.await_job_gone()


@BOTH_WAYS
def test_tmpdir_hangs_while_the_ranks_run(run, mounts, mode):
    job = mounts.start(*mode, *LISTEN, "TERM=0")
    job.ready(1)
    mounts.hang(run.scratch)
    job.signal(signal.SIGTERM)
    assert "got TERM 0" in job.finish(143).out
    mounts.await_job_gone()


@pytest.mark.long
def test_a_restart_that_cannot_reach_the_program_names_the_disk(run, mounts):
    program = run.script("bin/program", '#!/bin/sh\necho "ready 0 $$"; exec sleep 600\n')
    job = mounts.start("--max-restarts", 3, program)
    rank = job.ready(1)[0]
    mounts.hang(program.parent)
    os.kill(rank, signal.SIGKILL)
    errors = job.finish(125).err
    assert "look for a file system that hangs there" in errors and "restart 2" not in errors
    mounts.await_job_gone()


def test_the_launcher_is_stuck_before_its_loop_runs(run, mounts):
    (run.folder / "project").mkdir()
    mounts.hang(run.folder / "project")
    job = mounts.start(*FAN_OUT, "true", env={"PWD": run.folder / "project"})
    mounts.await_blocked_call()
    job.signal(signal.SIGTERM)
    assert "stuck in its start-up" in job.finish(143).err
    mounts.await_job_gone()


def test_the_folder_for_a_detached_jobs_log_hangs(run, mounts):
    os.mkdir(run.env["XDG_STATE_HOME"])
    mounts.hang(run.env["XDG_STATE_HOME"])
    job = mounts.start("--detach", "true")
    job.wait_for("is waiting for the disk of .*; XDG_STATE_HOME chooses another")
    job.signal(signal.SIGTERM)
    assert job.finish(143).out == ""
    mounts.await_job_gone()


def test_the_mount_is_named_when_a_rank_hangs_in_opening_a_file(run, mounts):
    (run.folder / "data").mkdir()
    mounts.hang(run.folder / "data")
    job = mounts.start("cat", "data/shard-7")
    mounts.await_blocked_call()
    assert f") waits for FUSE, under {run.folder}/data\n" in run.ctl("stacks", job.pid).out
