"""Labels, log files and piped input."""

import hashlib
import os
import random
import select
import subprocess
import sys
from socket import gethostname

import pytest

from support.peers import missing
from support.processes import DLAUNCH, has_event

ONE_NODE = ("--nproc-per-node", 4)
LOCAL = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local")
both_ways = pytest.mark.parametrize("how", [ONE_NODE, LOCAL], ids=["one node", "launcher"])


@both_ways
def test_every_line_is_labelled(run, how):
    job = run.run(*how, "-l", "sh", "-c", 'seq -f "$RANK %g" 20000; echo; printf $RANK >&2')
    labels = {rank: f"[{rank}@{gethostname()}] " for rank in range(4)}
    expected = [f"{label}{rank} {number}" for rank, label in labels.items() for number in range(1, 20001)]
    assert job.lines == sorted([*expected, *labels.values()])
    assert sorted(job.messages.splitlines()) == [f"{label}{rank}" for rank, label in labels.items()]


@both_ways
def test_files_get_every_byte(run, how):
    data = random.Random(1).randbytes(20_000_000)
    (run.folder / "data").write_bytes(data)
    assert run.run(*how, "--log-dir", "a/b", "-r", 1, "cat", "data").out == ""
    assert [path.read_bytes() == data for path in run.folder.glob("a/b/*/attempt_0/*/stdout.log")] == [True] * 4


def test_each_attempt_has_its_own_logs_and_an_id_cannot_leave_the_folder(run):
    flags = ["--log-dir", "logs", "--tee", 3, "--max-restarts", 1, "--rdzv-id", "../up"]
    run.run(*flags, "sh", "-c", "echo $DLAUNCH_ATTEMPT; [ $DLAUNCH_ATTEMPT = 1 ]")
    logs = sorted(run.folder.glob("logs/.._up_*/*/0/stdout.log"))
    assert [(path.parts[-3], path.read_text()) for path in logs] == [("attempt_0", "0\n"), ("attempt_1", "1\n")]


def test_logs_without_a_place_are_kept_and_announced(run):
    job = run.run("-r", 3, "echo", "kept")
    (log,) = run.scratch.glob("torchelastic_*/*/attempt_0/0/stdout.log")
    assert log.read_text() == "kept\n" and str(log.parents[2]) in job.err
    assert run.run("-q", "-r", 3, "echo", "kept").err == ""


def test_a_full_log_disk_warns_once_and_the_output_goes_to_the_console(run):
    if os.geteuid() != 0:
        missing("root, to mount a small disk,")
    (run.folder / "disk").mkdir()
    job = f"{DLAUNCH} --nproc-per-node 2 --log-dir disk -r 1 seq 2000000"
    job = run.spawn("unshare", "--mount", "sh", "-c", f"mount -t tmpfs -o size=64k none disk && {job}").finish()
    assert job.err.count("No space left on device") == 1 and job.out.count("\n2000000\n") == 2


def test_a_log_folder_that_cannot_be_made_costs_no_output(run):
    job = run.run("--log-dir", "/proc/none", "-r", 3, "echo", "shown")
    assert job.out == "shown\n" and "warning: cannot write '/proc/none'" in job.err


@both_ways
@pytest.mark.parametrize("rank", [0, 3, "none"])
def test_piped_input_goes_to_one_rank_alone(run, how, rank):
    data = random.Random(2).randbytes(5_000_000)
    (run.folder / "data").write_bytes(data)
    words = " ".join(map(str, (DLAUNCH, *how, "--stdin-rank", rank)))
    job = run.spawn("sh", "-c", f"cat data | {words} sh -c 'echo $RANK $(md5sum)'").finish()
    assert job.lines == [f"{n} {hashlib.md5(data if n == rank else b'').hexdigest()} -" for n in range(4)]


@both_ways
def test_input_that_is_not_read_yet_does_not_pile_up(run, how):
    os.mkfifo(run.folder / "go")
    script = "[ $RANK = 0 ] || exit 0; echo ready; cat go; wc -c"
    job = run.start(*how, "sh", "-c", script, stdin=subprocess.PIPE)
    job.wait_for("ready")
    taken = 0
    with job.popen.stdin as stdin:
        while has_event(stdin, select.POLLOUT, seconds=1):
            taken += os.write(stdin.fileno(), bytes(select.PIPE_BUF))
            assert taken < 4 << 20
    (run.folder / "go").write_text("")
    assert job.finish().out == f"ready\n{taken}\n"


def test_input_that_nobody_reads_does_not_hold_the_job(run):
    with open("/dev/zero", "rb") as endless:
        assert run.run(*LOCAL, "head", "-c", 3, stdin=endless).raw == b"\0\0\0"
    job = run.start(*LOCAL, "true", stdin=subprocess.PIPE).finish()
    job.popen.stdin.close()


def test_input_for_a_rank_that_the_job_lacks_is_a_warning(run):
    assert "the job has no rank 4 for --stdin-rank" in run.run(*ONE_NODE, "--stdin-rank", 4, "true").err


def test_input_goes_on_in_the_next_attempt(run):
    program = "import os; print('reading'); print('got', input()); exit(os.environ['DLAUNCH_ATTEMPT'] == '0')"
    job = run.start("--launcher", "local", "--max-restarts", 1, sys.executable, "-uc", program, stdin=subprocess.PIPE)
    with job.popen.stdin as stdin:
        for attempt in (1, 2):
            job.wait_for("reading", attempt)
            stdin.write(b"line %d\n" % attempt)
            stdin.flush()
        assert job.finish().out == "reading\ngot line 1\nreading\ngot line 2\n"
