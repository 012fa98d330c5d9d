"""The ranks' output: whole, complete, prompt, and bounded."""

import fcntl
import os
import random
import select
import signal
import subprocess
import sys

import pytest

from support.peers import LISTEN
from support.processes import (
    DLAUNCH,
    PATIENCE,
    SANITIZERS,
    SHORT_TIMEOUT,
    WAIT_NOTES,
    agent_of,
    await_condition,
    await_exit,
    memory_kib,
)

ONE_NODE = ("--nproc-per-node", 4)
LOCAL = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local")
both_ways = pytest.mark.parametrize("how", [ONE_NODE, LOCAL], ids=["one node", "launcher"])


@both_ways
@pytest.mark.parametrize("merged", [False, True], ids=["apart", "2>&1"])
def test_lines_are_never_interleaved_or_lost(run, how, merged):
    program = """
import os
rank = os.environ["RANK"].encode()
for fd in (1, 2):
    with open(fd, "wb", buffering=8192, closefd=False) as stream:
        fillers = (rank * (1_000_000 if n % 1000 == 0 else n % 300) for n in range(3000))
        text = b"".join(b"%s %d %d %s\\n" % (rank, fd, n, filler) for n, filler in enumerate(fillers))
        for start in range(0, len(text), 8192):
            stream.write(text[start:start + 8192])
"""
    job = run.run(*how, sys.executable, "-c", program, stderr=subprocess.STDOUT if merged else subprocess.PIPE)
    seen = {}
    for line in WAIT_NOTES.sub("", job.out + job.err).splitlines():
        rank, fd, number, filler = line.split(" ")
        assert filler == rank * (1_000_000 if int(number) % 1000 == 0 else int(number) % 300)
        seen.setdefault((rank, fd), []).append(int(number))
    assert list(seen.values()) == [list(range(3000))] * 8
    assert merged or {line[2] for line in job.out.splitlines()} == {"1"}


@pytest.mark.parametrize("how", [(), ("--launcher", "local")])
def test_any_bytes_pass_unchanged(run, how):
    data = random.Random(1).randbytes(1_000_000) + b"\0" * 9_000_000
    (run.folder / "data").write_bytes(data)
    assert run.run(*how, "cat", "data").raw == data


@both_ways
def test_last_lines_without_a_newline_are_kept_apart(run, how):
    assert run.run(*how, "sh", "-c", "printf last$RANK").lines == ["last0", "last1", "last2", "last3"]


def test_a_prompt_appears_before_its_answer(run):
    job = run.start("sh", "-c", 'printf "name? "; read name; echo "hello $name"', stdin=subprocess.PIPE)
    job.wait_for(r"name\? ")
    with job.popen.stdin as stdin:
        stdin.write(b"you\n")
    assert job.finish().out == "name? hello you\n"


def test_a_progress_bar_that_never_pauses_appears(run):
    job = run.start("--launcher", "local", "sh", "-c", 'while :; do printf "\\r50%%"; sleep 0.01; done')
    job.wait_for("50%")
    assert "\n" not in job.out


@both_ways
@pytest.mark.heavy
@pytest.mark.skipif(bool(SANITIZERS), reason="the sanitizers keep freed memory")
def test_a_slow_reader_holds_the_ranks_back(run, how):
    read_end, write_end = os.pipe()
    job = run.start(*how, "sh", "-c", "yes $(seq -s '' 300) | head -c 79300000", stdout=write_end)
    os.close(write_end)
    total = 0
    with open(read_end, "rb", buffering=0) as reader:
        # Small reads are far slower than the ranks, so nearly all would pile up in dlaunch if it let them.
        while total < 100_000_000:
            total += len(reader.read(256) or pytest.fail("output was lost"))
        assert max(memory_kib(pid, "VmHWM") for pid in run.survivors()) < 50_000
        total += len(reader.readall())
    assert total == 4 * 79_300_000
    job.finish()


@both_ways
def test_a_stalled_reader_cannot_keep_a_stopped_job_alive(run, how):
    read_end, write_end = os.pipe()
    job = run.start(*how, "--shutdown-timeout", "100ms", "yes", stdout=write_end)
    os.close(write_end)
    assert os.read(read_end, 2) == b"y\n"
    job.signal(signal.SIGTERM)
    job.finish(143)
    run.await_nothing_left()
    os.close(read_end)


def test_a_signal_ends_the_wait_for_a_stalled_reader_after_the_job(run):
    read_end, write_end = os.pipe()
    size = fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ) + 10_000
    job = run.start("--report", "report.json", "head", "-c", size, "/dev/zero", stdout=write_end)
    os.close(write_end)
    await_condition(lambda: any(path.stat().st_size for path in run.folder.glob("report.json")), "the job's end")
    job.signal(signal.SIGTERM)
    job.finish(143)
    os.close(read_end)


@both_ways
@pytest.mark.parametrize("program", ["yes", "sh -c 'echo y; exec sleep 600'"], ids=["loud", "quiet"])
def test_head_ends_the_job_cleanly(run, how, program):
    pipeline = run.spawn("bash", "-c", f"{DLAUNCH} {' '.join(map(str, how))} {program} | head -1; echo $PIPESTATUS")
    assert (pipeline.finish().out, pipeline.messages) == ("y\n141\n", "")
    assert run.survivors() == []


def test_a_full_disk_is_reported_and_the_job_goes_on(run):
    with open("/dev/full", "wb") as full:
        job = run.run("sh", "-c", "seq 100000; echo survived >&2", stdout=full)
    assert job.err.count("No space left on device") == 1 and "survived" in job.err


@pytest.mark.parametrize("how", [(), ("--launcher", "local")])
def test_the_end_of_the_output_waits_for_a_reader_that_pauses_for_many_leases(run, how):
    program = """
import os, select
count = 0
while select.select([], [1], [], 1)[1]:  # Until every buffer on the way is full.
    os.write(1, b"%999d\\n" % count)
    count += 1
os.symlink(str(count), "written")
"""
    read_end, write_end = os.pipe()
    job = run.start(*how, "--heartbeat-timeout", SHORT_TIMEOUT, sys.executable, "-c", program, stdout=write_end)
    os.close(write_end)
    await_condition((run.folder / "written").is_symlink, "the rank's end")
    run.outlast(3 * SHORT_TIMEOUT)
    with open(read_end, "rb") as reader:
        assert list(map(int, reader)) == list(range(int(os.readlink(run.folder / "written"))))
    job.finish()


@pytest.mark.parametrize("killed", [False, True], ids=["frozen", "killed"])
def test_an_agent_lost_with_the_end_of_a_successful_jobs_output_is_named(run, killed):
    job = run.start("--nnodes", 2, "--nproc-per-node", 1, "--launcher", "local", *LISTEN, "USR1=0")
    ranks = job.ready(2)
    lost, other = agent_of(ranks[0]), agent_of(ranks[1])
    # The agent closes a pipe that is still held only as it tells the daemon that its ranks have ended.
    with open(f"/proc/{ranks[0]}/fd/1", "wb") as pipe:
        os.kill(ranks[0], signal.SIGUSR1)
        assert select.select([pipe], [], [], PATIENCE)[0]
    run.ctl("status", job.pid)  # Its answer comes after that message.
    os.kill(lost, signal.SIGSTOP)
    os.kill(ranks[1], signal.SIGUSR1)
    await_exit(other)
    if killed:
        os.kill(lost, signal.SIGKILL)
    assert job.finish().err.count("was lost; the end of its output may be missing") == 1


def test_a_wrapper_scripts_tee_gets_to_write_the_last_words(run):
    job = run.run("bash", "-c", "exec > >(tee log) 2>&1; seq 50000; exit 1", code=1)
    assert job.out.endswith("\n50000\n") and (run.folder / "log").read_text() == job.out
