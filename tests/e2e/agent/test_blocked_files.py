"""Nothing that blocks holds up an agent's loop. A FIFO without a peer stands in for a file on a hung mount."""

import os
import signal
from pathlib import Path

import pytest

from support.processes import SHORT_TIMEOUT, await_condition

FAN_OUT = ["--launcher", "local", "--nnodes", 1, "--heartbeat-timeout", SHORT_TIMEOUT]

# Attempt 0 puts a FIFO where attempt 1 will open its log.
BLOCK_NEXT_LOG = """
next=$(dirname "$TORCHELASTIC_ERROR_FILE")/../../attempt_1/0
[ "$DLAUNCH_ATTEMPT" = 1 ] || { mkdir -p "$next" && mkfifo "$next/stdout.log"; exit 1; }
echo "attempt 1 runs"
"""


def await_blocked_open(run):
    """Returns once a thread of the job waits for the other end of a FIFO."""

    def is_blocked():
        try:
            threads = [wchan for pid in run.survivors() for wchan in Path(f"/proc/{pid}/task").glob("*/wchan")]
            return any(wchan.read_text() in ("wait_for_partner", "fifo_open", "pipe_wait") for wchan in threads)
        except OSError:
            return False

    await_condition(is_blocked, "an open that blocks")


@pytest.mark.parametrize("mode", [[], FAN_OUT], ids=["alone", "fan-out"])
def test_term_is_obeyed_while_a_log_cannot_be_opened(run, mode):
    job = run.start(*mode, "--log-dir", "logs", "-r", 1, "--max-restarts", 1, "sh", "-c", BLOCK_NEXT_LOG)
    await_blocked_open(run)
    job.signal(signal.SIGTERM)
    assert "attempt 1 runs" not in job.finish(143).out
    run.await_nothing_left()


def test_a_log_that_cannot_be_opened_costs_a_warning_and_not_the_node(run):
    job = run.run(*FAN_OUT, "--log-dir", "logs", "-r", 1, "--max-restarts", 1, "sh", "-c", BLOCK_NEXT_LOG)
    assert "its disk has not answered for 30 s" in job.err
    assert job.out == "attempt 1 runs\n"


def start_with_blocked_survey(run, mode):
    os.mkfifo(run.folder / "nccl.conf")
    return run.start(*mode, "true", env={"NCCL_CONF_FILE": run.folder / "nccl.conf"})


@pytest.mark.parametrize("mode", [[], FAN_OUT], ids=["alone", "fan-out"])
def test_term_is_obeyed_while_a_survey_blocks(run, mode):
    job = start_with_blocked_survey(run, mode)
    await_blocked_open(run)
    job.signal(signal.SIGTERM)
    job.finish(143)
    run.await_nothing_left()


def test_a_survey_that_blocks_for_good_is_named_and_not_taken_for_a_lost_node(run):
    errors = start_with_blocked_survey(run, FAN_OUT).finish(125).err
    assert "look for a file system that hangs there" in errors and "lost" not in errors
    run.await_nothing_left()


def test_a_peer_whose_survey_blocks_for_good_says_so_and_gives_up(run):
    errors = start_with_blocked_survey(run, ["--join-timeout", SHORT_TIMEOUT]).finish(125).err
    assert "is waiting for a disk" in errors and "look for a file system that hangs there" in errors
    run.await_nothing_left()
