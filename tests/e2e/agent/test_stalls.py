"""A job that is stuck at start-up says why. Real PyTorch, and real py-spy."""

import os
import re
import signal
import subprocess
import sys

import pytest

from support.peers import assert_all_reduced, only_programs
from support.processes import HELLO, PROGRAMS, SHORT_TIMEOUT, free_port

TROUBLED = PROGRAMS / "troubled.py"
WARN = ("--stall-warning", SHORT_TIMEOUT)
# Forked ranks reach the store together, so the warning can be short without firing on a slow import.
FOUR = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local", "--preload", "torch", *WARN)


def test_a_rank_that_never_connects_is_named_once_and_nothing_worse_happens(run, py_spy):
    job = run.start(*FOUR, TROUBLED, "late")
    job.wait_for(f"dlaunch: stalled for {SHORT_TIMEOUT} s: ranks 0-1,3 are waiting in the store for rank 2\n")
    (pid,) = job.wait_for(r"rank 2 \(\S+, pid (\d+)\) has never connected; it is in load_index \(troubled.py:\d+\)\n")
    os.kill(int(pid), signal.SIGUSR1)
    assert_all_reduced(4, job.finish())
    assert job.err.count("stalled") == 1 and "no output" not in job.err


@pytest.mark.parametrize(
    ("trouble", "explanation"),
    [
        ("gone", r"for rank 2\ndlaunch: rank 2 \(.*\) exited 0 without joining"),
        ("too-many", r"ranks 0-3 are waiting in the store for more ranks than the 4 that were launched"),
        ("order", r"different keys; every rank must create the same groups, in the same order\n.*rank 0 waits for '"),
        ("all-rank-0", r"no output for \d+ s, and no rank is connected to the store.*: 4 ranks in \w+\n.*ranks 0-3:\n"),
    ],
)
def test_each_kind_of_stall_is_explained(run, py_spy, trouble, explanation):
    job = run.start(*FOUR, TROUBLED, trouble)
    job.wait_for(explanation)
    job.signal(signal.SIGTERM)
    assert "--store rank0" not in job.finish(143).err


def test_a_port_that_nobody_serves_gets_the_flag_that_helps(run, py_spy, old_torch):
    # This PyTorch, told that the launcher hosts the store, takes that to hold for any address.
    flags = ["--nproc-per-node", 2, "--preload", "torch", "-x", f"OWN_PORT={free_port()}"]
    job = run.start(*flags, *WARN, TROUBLED, "own-port")
    job.wait_for(r"ranks 0-1 in _create_c10d_store(.|\n)*add --store rank0")
    assert_all_reduced(2, run.run(*flags, "--store", "rank0", TROUBLED, "own-port"))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_script_that_overwrites_master_port_is_told_the_cure(run, py_spy, ranks):
    flags = ["--nproc-per-node", ranks, "--preload", "torch", "-x", f"OWN_PORT={free_port()}"]
    job = run.start(*flags, *WARN, TROUBLED, "own-variables")
    job.wait_for("the program seems to set MASTER_ADDR or MASTER_PORT itself.* --store rank0")
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert_all_reduced(ranks, run.run(*flags, "--store", "rank0", TROUBLED, "own-variables"))


def test_a_harmless_wait_does_not_use_up_the_note(run):
    script = f"[ $RANK = 0 ] || read line; {HELLO}; [ $RANK = 1 ] && exec sleep 600; {HELLO}"
    job = run.start("--nproc-per-node", 2, "--stdin-rank", 1, *WARN, "sh", "-c", script, stdin=subprocess.PIPE)
    job.wait_for("stalled for")
    job.popen.stdin.close()
    job.wait_for("stalled for", 2)


def test_ranks_that_wait_outside_the_store_as_nccls_do(run):
    program = """
import os, signal, socket
if os.environ["RANK"] != "1":
    store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
    store.sendall(bytes.fromhex("00cef7853c"))
signal.pause()
"""
    job = run.start("--nproc-per-node", 3, *WARN, sys.executable, "-ISc", program)
    job.wait_for(r"ranks 0,2 have come to the store, but not rank 1\ndlaunch: rank 1 \(.*\) has never connected")


def test_every_peer_hears_of_it_and_sockets_are_found_under_a_wrapper(run):
    script = f"if [ $RANK = 1 ]; then sleep 600; else {HELLO}; fi; true"
    for peer in run.peers(3, *WARN, "sh", "-c", script):
        peer.wait_for("ranks 0,2 are waiting in the store for rank 1")


def test_no_debugger_touches_a_rank_for_a_stall(run):
    env = only_programs(run, "sleep")
    for tool in ("gdb", "eu-stack"):
        run.script(f"path/{tool}", f"#!/bin/sh\necho >{run.folder}/paused\n")
    job = run.start("--nproc-per-node", 2, "--stall-warning", "200ms", "sleep", 600, env=env)
    job.wait_for("`dlaunchctl stacks` shows more")
    assert not (run.folder / "paused").exists()


def test_a_job_that_talks_or_is_alone_or_has_met_gets_no_note(run):
    talks = "[ $RANK = 1 ] && exec sleep 600; while :; do echo; sleep 0.05; done"
    jobs = [
        run.start("--nnodes", 2, "--launcher", "local", *WARN, "sh", "-c", talks),
        run.start("--stall-warning", 1, "sleep", 600),
        run.start("--nproc-per-node", 2, *WARN, "sh", "-c", f"{HELLO}; sleep 600"),
        run.start("--nproc-per-node", 2, "--stall-warning", "off", "sleep", 600),
    ]
    run.start("--nproc-per-node", 2, "--stall-warning", SHORT_TIMEOUT + 2, "sleep", 600).wait_for("no output for")
    assert [job for job in jobs if not job.running() or re.search("stalled|no output", job.err)] == []
