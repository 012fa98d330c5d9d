"""The keeper ends the ranks even if it has been stopped, and at a cost in proportion to their number."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from support.peers import LISTEN
from support.processes import SHORT_TIMEOUT, await_condition, await_exit, kill_all, parent_of, stat_fields


def stop_process(pid):
    os.kill(pid, signal.SIGSTOP)
    await_condition(lambda: stat_fields(pid)[0] == "T", f"process {pid} to stop")


def test_a_stopped_keeper_kills_its_ranks_when_its_agent_dies(run):
    job = run.start(*LISTEN)
    stop_process(parent_of(job.ready(1)[0]))
    job.signal(signal.SIGKILL)
    run.await_nothing_left()


def test_a_stopped_keeper_kills_its_ranks_when_its_lease_ends(run):
    peers = run.peers(2, "--heartbeat-timeout", SHORT_TIMEOUT, "--max-restarts", 1, *LISTEN, "TERM=0")
    rank = peers[1].ready(1)[1]
    keeper = parent_of(rank)
    stop_process(peers[1].pid)
    os.kill(keeper, signal.SIGSTOP)
    await_exit(rank)
    assert stat_fields(peers[1].pid)[0] == "T"


def test_a_stopped_keeper_still_gives_its_ranks_the_stop_signal(run):
    job = run.start("--shutdown-timeout", "1h", *LISTEN, "TERM=0")
    stop_process(parent_of(job.ready(1)[0]))
    job.signal(signal.SIGTERM)
    assert "got TERM 0" in job.finish(143).out
    run.await_nothing_left()


def test_a_keeper_that_is_stopped_among_the_orders_to_start_ranks_holds_up_no_stop(run):
    script = "[ $RANK != 0 ] || { kill -STOP $PPID; echo stopped; }; exec sleep 600"
    job = run.start("-x", "A=" + "a" * 100_000, "--nproc-per-node", 30, "sh", "-c", script)
    job.wait_for("stopped")
    job.signal(signal.SIGTERM)
    job.finish(143)
    run.await_nothing_left()


TREES = {
    "deep": "for (1..300) { if (fork) { sleep 600; exit } POSIX::setsid() }",
    "wide": "for (1..300) { if (!fork) { POSIX::setsid(); sleep 600; exit } }",
}


@pytest.mark.parametrize("shape", TREES)
def test_a_large_tree_of_sessions_dies_with_the_agent(run, shape):
    job = run.start("perl", "-MPOSIX", "-e", f'$| = 1; {TREES[shape]} print "grown\\n"; sleep 600')
    job.wait_for("grown")
    job.signal(signal.SIGKILL)
    job.finish(-signal.SIGKILL)
    run.await_nothing_left()


def bytes_read(pid):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def test_the_leftovers_are_not_listed_again_at_each_death(run):
    """The keeper lists one child in 50 microseconds at most. A slower machine only raises that bound."""
    count = 600
    program = f"""$| = 1; $SIG{{TERM}} = "IGNORE";
        for (1..{count}) {{ ($pid = fork) or sleep 600, exit; print "child $pid\\n" }}
        $SIG{{TERM}} = "DEFAULT"; print "ready 0 $$\\n"; sleep 600"""
    job = run.start("--shutdown-timeout", "1h", "perl", "-e", program)
    rank = job.ready(1)[0]
    keeper = parent_of(rank)
    last, *others = map(int, job.wait_for(r"child (\d+)", count))
    job.signal(signal.SIGTERM)
    await_exit(rank)

    began, before = time.monotonic(), bytes_read(keeper)
    for pid in others:
        kill_all([pid])
    read, elapsed = bytes_read(keeper) - before, time.monotonic() - began
    longest_id, signal_record = 8, 128
    assert read < longest_id * (2 * count + elapsed / 50e-6) + signal_record * (count + 1) + 1000
    kill_all([last])
    job.finish(143)
