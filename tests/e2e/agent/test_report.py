"""One report of one cause."""

import fcntl
import json
import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from support.peers import missing, stand_in_gpus
from support.processes import DLAUNCH, SHORT_TIMEOUT, await_condition

LOCAL = ("--nnodes", 2, "--launcher", "local")
# Each rank waits until all have started, so that none is stopped before it could fail.
TOGETHER = """
import atexit, os, signal, sys, time
rank = int(os.environ["RANK"])
signal.signal(signal.SIGTERM, lambda *_: None)
open(f"started-{rank}", "w").close()
while not all(os.path.exists(f"started-{other}") for other in range(int(os.environ["WORLD_SIZE"]))):
    time.sleep(0.01)
"""


def report_of(job):
    lines = job.err.splitlines()
    start = max(index for index, line in enumerate(lines) if re.match(r"dlaunch: rank \d+ on", line))
    assert len(lines[start:]) < 25 and all(line.startswith("dlaunch: ") for line in lines[start:])
    return [line.removeprefix("dlaunch: ") for line in lines[start:]]


def test_the_report_names_the_rank_and_quotes_its_traceback(run):
    program = """
import os, time
def descend(depth):
    return (descend, lambda d: descend(d))[depth % 2](depth - 1) if depth else {}["missing"]
print("ready", os.environ["RANK"], os.getpid())
descend(60) if os.environ["RANK"] == "3" else time.sleep(600)
"""
    flags = [*LOCAL, "--log-dir", "logs", "--rdzv-id", "mine"]
    job = run.report(*flags, run.script("deep.py", program), env=stand_in_gpus("ok ok ok ok"), code=1)
    pid, host, report = job.ready(1)[3], socket.gethostname(), report_of(job)
    logs = job.json["cause"]["logs"]
    assert re.fullmatch(rf"rank 3 on {host} \(node 1, GPU \S+, pid {pid}\) failed with exit code 1", report[0])
    assert report[-3:] == ["  | KeyError: 'missing'", "3 other ranks were stopped", f"logs: {host}:{logs}"]
    assert Path(logs).is_dir() and Path(logs).match("logs/mine_*/attempt_0/1")

    cause = {"rank": 3, "host": host, "pid": pid, "exit_code": 1, "signal": None, "exception": "KeyError: 'missing'"}
    assert cause.items() <= job.json["cause"].items()
    assert {"version": 1, "job_id": "mine", "exit_code": 1, "stopped": 3, "world_size": 4}.items() <= job.json.items()
    assert list(job.json["phases_ms"]) == ["start_agent", "survey", "connect", "gather", "network", "spawn"]


def test_success_and_verbose_times(run):
    job = run.report("-v", "true", code=0)
    assert (job.json["exit_code"], job.json["cause"], job.json["attempts"]) == (0, None, 1)
    assert re.search(r"the launch took [\d.]+ ms: survey [\d.]+, connect .* spawn [\d.]+\n", job.err)
    assert "cannot find" in run.report("absent", code=127).json["reason"]


def test_ranks_that_failed_alike_are_a_range(run):
    # The tracebacks are all out before the first rank exits.
    program = (
        TOGETHER
        + """
def wait_for_all():
    open(f"raised-{rank}", "w").close()
    while not all(os.path.exists(f"raised-{other}") for other in range(8)):
        time.sleep(0.01)
atexit.register(wait_for_all)
while rank and not os.path.exists("go"):
    time.sleep(0.01)
raise TypeError("odd") if rank == 5 else ValueError(f"shard {rank} is missing")
"""
    )
    job = run.start(*LOCAL, "--nproc-per-node", 4, "--report", "report.json", run.script("all.py", program))
    job.wait_for("ValueError: shard 0")
    run.outlast(2)  # The daemon dates a traceback by its age, which is only as exact as messages are quick.
    run.script("go", "")
    job.finish(1)
    assert report_of(job)[0].startswith("rank 0 on")
    assert report_of(job)[-2:] == ["ranks 1-4,6-7 failed alike", "rank 5: failed with exit code 1: TypeError: odd"]
    assert json.loads((run.folder / "report.json").read_text())["also_failed"][0]["count"] == 6


@pytest.mark.parametrize("dying", ["slowly", "never"])
def test_a_culprit_that_is_still_dying_is_blamed_before_the_victim_that_beat_it(run, dying):
    program = (
        TOGETHER
        + f"""
if rank == 1:
    def linger():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        open("raised", "w").close()
        time.sleep({1 if dying == "slowly" else 600})
    atexit.register(linger)
    raise ValueError("the real cause")
while not os.path.exists("raised"):
    time.sleep(0.01)
print("Connection closed by peer" if {dying == "never"} else "words that dlaunch does not know", file=sys.stderr)
sys.exit(9)
"""
    )
    job = run.run(*LOCAL, "--shutdown-timeout", 2 * SHORT_TIMEOUT, run.script("slow.py", program), code=1)
    assert report_of(job)[0].startswith("rank 1 on") and "  | ValueError: the real cause" in report_of(job)


@pytest.mark.parametrize("then", ["time.sleep(600)", "time.sleep(2); sys.exit(3)"])
def test_a_traceback_that_was_only_logged_is_not_the_cause(run, then):
    program = (
        TOGETHER
        + """
import traceback
if rank == 1:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        1 / 0
    except ZeroDivisionError:
        traceback.print_exc()
    open("logged", "w").close()
    while not os.path.exists("failing"):
        time.sleep(0.01)
    THEN
while not os.path.exists("logged"):
    time.sleep(0.01)
open("failing", "w").close()
os._exit(7)
"""
    )
    job = run.run(
        *LOCAL, "--shutdown-timeout", 2 * SHORT_TIMEOUT, run.script("logs.py", program.replace("THEN", then)), code=7
    )
    assert report_of(job)[0].startswith("rank 0 on") and len(report_of(job)) == 2


def test_a_rank_that_left_early_is_named_beside_its_victim(run, torch):
    program = "import os, torch, torch.distributed as d; d.init_process_group('gloo'); d.barrier()\n"
    program += "os._exit(0) if d.get_rank() else d.all_reduce(torch.ones(1))"
    job = run.report(*LOCAL, "--max-restarts", 1, run.script("early.py", program), code=1)
    assert job.json["left_early"] == 1 and "rank 1 had exited 0, and may be" in job.err
    assert re.search("after rank 1 had exited 0.*; restart 1 of 1", job.err)
    assert all(attempt["reason"].endswith("after rank 1 had exited 0") for attempt in job.json["history"])


def test_a_stop_during_the_grace_period_keeps_the_report(run):
    job = run.start(
        "--nproc-per-node", 2, run.script("deaf.py", TOGETHER + "time.sleep(600 * rank); raise KeyError(1)")
    )
    job.wait_for("waiting for the ranks")
    job.signal(signal.SIGINT)
    assert re.search(r"stopped by SIGINT.*; also, rank 0 on (.|\n)*\| KeyError: 1", job.finish(130).err)


def test_the_record_decorator_and_dlaunchs_own_error_file(run, new_torch):
    program = """
import os
from torch.distributed.elastic.multiprocessing.errors import record
@record
def main():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
main()
"""
    job = run.run(run.script("recorded.py", program), env={"TORCHELASTIC_ERROR_FILE": "outer.json"}, code=1)
    assert report_of(job)[-2].startswith("  | RuntimeError: CUDA out") and "lower the batch size" in report_of(job)[-1]
    message = json.loads((run.folder / "outer.json").read_text())["message"]
    assert message["message"].startswith("RuntimeError: CUDA out") and message["errorCode"] == 1
    assert "in main" in message["extraInfo"]["py_callstack"] and int(message["extraInfo"]["timestamp"]) > 0


def test_an_error_file_that_is_a_pipe_does_not_hold_the_report(run):
    job = run.run("sh", "-c", 'mkfifo "$TORCHELASTIC_ERROR_FILE"; echo why >&2; exit 3', code=3)
    assert report_of(job)[1] == "  | why"


def test_a_ranks_text_cannot_steer_the_terminal_through_the_report(run):
    noise = r"\033[31mred\033[0m \033]0;title\007 \033[2J \233 \302\233 \377"
    job = run.report("-r", 2, "--log-dir", "logs", "sh", "-c", f"printf '{noise}' >&2; exit 1", code=1)
    assert report_of(job)[1] == r"  | red \x1b]0;title\x07 \x1b[2J \x9b \xc2\x9b \xff"
    assert job.err.replace("\n", "").isprintable()


@pytest.fixture
def small_cgroup(run):
    """A cgroup of 64 MiB, below the test's own."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = next((f"memory{path}" for _, names, path in lines if names == "memory"), lines[-1][2])
    folder = Path(f"/sys/fs/cgroup/{own}/test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError:
        missing("a cgroup that can be divided")
    try:
        limits = [folder / name for name in ("memory.limit_in_bytes", "memory.max") if (folder / name).exists()]
        (limits or missing("the memory controller"))[0].write_text(str(64 << 20))
        yield folder
    finally:
        run.close()
        await_condition(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()


def test_the_cgroup_tells_a_memory_kill_from_any_other(run, small_cgroup):
    inside = ["sh", "-c", f'echo $$ >{small_cgroup}/cgroup.procs; exec "$@"', "sh", DLAUNCH]
    greedy = [sys.executable, "-c", "[b'x' * 2**20 + bytes(1) for _ in range(10**5)]"]
    assert ": out of memory; restart 1 of 1" in run.spawn(*inside, "--max-restarts", 1, *greedy).finish(137).err
    job = run.spawn(*inside, *greedy).finish(137)
    assert re.match(
        "out of memory: the kernel killed 1 process in its cgroup, whose limit is 64 MiB", report_of(job)[1]
    )
    job = run.spawn(*inside, "sh", "-c", f"kill -{signal.SIGKILL} $$").finish(137)
    assert report_of(job)[1].startswith("not for lack of memory")


@pytest.mark.parametrize("where", [["--nproc-per-node", 24], [*LOCAL, "--nproc-per-node", 12]], ids=["alone", "nodes"])
def test_ranks_that_each_fail_in_their_own_way_are_all_counted(run, where):
    # No rank exits before all have printed their tracebacks, and TERM is ignored.
    script = r"""trap '' TERM
        printf 'Traceback (most recent call last):\n  File t.py\nOSError: shard-%s\n' $(echo $RANK | tr 0-9 a-j) >&2
        echo ready $RANK $$; exec flock --shared gate false"""
    with open(run.folder / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        job = run.start("--report", "report.json", "--shutdown-timeout", "1h", *where, "sh", "-c", script)
        job.ready(24)
    job.finish(1)
    report = json.loads((run.folder / "report.json").read_text())
    failed = sum(group["count"] for group in report["also_failed"])
    assert 1 + failed + report["stopped"] == 24
    listed = [line for line in report_of(job) if re.match(r"rank \d+: ", line)]
    assert len(listed) + sum(map(int, re.findall(r"(\d+) more failed in other ways", job.err))) == failed
