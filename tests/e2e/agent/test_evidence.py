"""What a node shows of its ranks' processes and GPUs. NVML is a stand-in here."""

import json
import os
import re
import signal
import sys

import pytest

from support.peers import LISTEN, missing, require, stand_in_gpus
from support.processes import DLAUNCH, PROGRAMS, await_condition, is_stopped, stat_fields

RANK_0 = r"rank 0 \(\S+, pid \d+\)"


def evidence(run, job):
    return [each["text"] for each in json.loads(run.ctl("stacks", "--json", job.pid).out)["evidence"]]


def test_a_healthy_job_shows_none(run):
    job = run.start(*LISTEN, env=stand_in_gpus("ok capped"))
    job.ready(2)
    assert evidence(run, job) == []


def test_a_worker_that_is_stopped(run):
    code = "import os, signal; os.fork() or print('ready 0', os.getpid(), flush=True); signal.pause()"
    job = run.start(sys.executable, "-c", code)
    worker = job.ready(1)[0]
    os.kill(worker, signal.SIGSTOP)
    await_condition(lambda: is_stopped(worker), "the stop")
    said = rf"^{RANK_0} has a process \(\S+, pid {worker}\) that is stopped by a signal$"
    assert re.search(said, run.ctl("stacks", job.pid).out, re.MULTILINE)


def test_a_rank_that_a_debugger_holds(run):
    require("gdb")
    job = run.start(*LISTEN)
    rank = job.ready(1)[0]
    debugger = run.spawn("gdb", "-nx", "--batch", "--readnever", "-p", rank, "-ex", "shell echo attached; sleep 600")
    debugger.wait_for("^attached")
    if stat_fields(rank)[0] != "t":
        missing("the right to trace a process")
    assert evidence(run, job) == [f"is stopped by a debugger (gdb, pid {debugger.pid})"]


@pytest.mark.parametrize(
    ("code", "wait"),
    [
        ("open(path).read()", "on"),
        # A page fault has no system call that would tell the file.
        ("file = open(path); mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[0]", "perhaps on"),
    ],
    ids=["read", "mapped"],
)
def test_the_file_that_a_rank_waits_for_on_a_mount_that_hangs(run, code, wait):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        missing("root with /dev/fuse")
    folder = run.folder / "data sets"
    folder.mkdir()
    server = run.spawn("unshare", "--mount", sys.executable, PROGRAMS / "hung_file.py", folder)
    server.wait_for("mounted")
    program = run.script("load.py", f"import mmap; path = {str(folder / 'shard-7')!r}; {code}")
    job = run.spawn("nsenter", "--mount", "--target", server.pid, DLAUNCH, sys.executable, program)
    server.wait_for("reading")
    assert re.fullmatch(rf"waits for (FUSE|the disk), {wait} {folder}/shard-7", *evidence(run, job))


def test_the_faults_of_the_jobs_gpus_and_of_no_others(run):
    kinds = "ecc hot braked slowed remap reset reboot lost unknown hot"
    variables = stand_in_gpus("ok " * 10, STAND_IN_LATER=run.folder / "later")
    job = run.start(
        "--nproc-per-node",
        1,
        "--gpus-per-rank",
        9,
        *LISTEN,
        env={**variables, "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7,8"},
    )
    job.ready(1)
    run.script("later", kinds)
    assert evidence(run, job) == [
        "GPU 5 (0000:6b:00.0) needs a reset",
        "GPU 6 (0000:7b:00.0) needs a reboot of the node",
        "GPU 7 (0000:8b:00.0) is lost: it has fallen off the bus",
        "GPU 8 (0000:9b:00.0) does not answer NVML (code 999)",
        "GPU 0 (0000:1b:00.0) has had 2 uncorrectable ECC errors since its driver was loaded",
        "GPU 1 (0000:2b:00.0) is throttled because it is too hot",
        "GPU 2 (0000:3b:00.0) is throttled by the power supply's brake",
        "GPU 3 (0000:4b:00.0) is throttled by its hardware, for heat or power",
        "GPU 4 (0000:5b:00.0) has failed memory that only a reset will remap",
    ]


@pytest.mark.parametrize(("later", "said"), [("hang", "NVML did not answer in 5 s"), ("crash", "NVML crashed")])
def test_an_nvml_that_fails_does_not_lose_the_stacks(run, later, said):
    job = run.start(*LISTEN, env=stand_in_gpus("ok", STAND_IN_LATER=run.folder / "later"))
    job.ready(1)
    run.script("later", later)
    stacks = run.ctl("stacks", job.pid).out
    assert stacks.startswith("rank 0 in ") and f", {said}; try nvidia-smi there\n" in stacks
    job.signal(signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    run.await_nothing_left()


def test_the_report_of_a_hang_has_it(run):
    job = run.run("--hang-timeout", 2, "sleep", 600, env=stand_in_gpus("hot"), code=124)
    assert re.search(r"on \S+, GPU 0 \(0000:1b:00.0\) is throttled because it is too hot", job.err)


def test_the_note_on_a_slow_rank_has_that_of_its_node(run, new_torch):
    flags = ("--nproc-per-node", 4, "--preload", "torch")
    job = run.start(*flags, PROGRAMS / "held_up.py", "slow", env=stand_in_gpus("ok ok hot ok"))
    job.wait_for(r"rank 2 .* is slow: .*\ndlaunch: on \S+, GPU 2 \S+ is throttled because it is too hot$")
