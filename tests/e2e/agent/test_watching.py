"""Stuck and slow ranks of real PyTorch programs are named, with Gloo."""

import json
import re
import signal
import sys

import pytest

from support.processes import PROGRAMS, SHORT_TIMEOUT

HELD_UP = PROGRAMS / "held_up.py"
# Forked ranks start together, so the warning can be short without firing on a slow import.
FOUR = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local", "--preload", "torch")
WARN = ("--stall-warning", SHORT_TIMEOUT)
RANK_2 = r"rank 2 \(\S+, pid \d+\)"
MISSING = rf"{RANK_2} is missing from collective 5 \(all_reduce of Float\[16\]\): it is "
ASTRAY = rf"{RANK_2} is astray: it is in "
THE_OTHERS = r", while ranks 0-1,3 are in collective 5 \(all_reduce of Float\[16\]\) at step \(held_up.py:\d+\)"


def findings(run, job):
    status = json.loads(run.ctl("status", "--json", job.pid).out)
    return [(each["verdict"], each["ranks"]) for each in status["findings"]]


def test_a_missing_rank_is_named_once_and_then_the_stall_passes(run, each_recording_torch):
    stalled = run.start(*FOUR, *WARN, HELD_UP, "stuck")
    stalled.wait_for(rf"^dlaunch: collectives have stood still for \d+ s: {MISSING}in read_batch \(held_up.py:\d+\)$")
    stalled.wait_for(r"^dlaunch: ranks 0-1,3 wait at step \(held_up.py:\d+\)\ndlaunch: that is no fault if")
    assert findings(run, stalled) == [("missing", [2])]
    assert re.search(MISSING, run.ctl("status", stalled.pid).out)
    stay = run.script("stay", "")  # A note can be lost if the job ends at that moment.
    run.script("go", "")
    stalled.wait_for("the stall has passed")
    stay.unlink()
    stalled.finish()
    assert (
        stalled.err.count("in read_batch") == 1 and "the stall has passed" in stalled.err.partition("in read_batch")[2]
    )


@pytest.mark.parametrize(
    ("trouble", "verdict"),
    [
        ("loader", MISSING + r"in load \(held_up.py:\d+\), and its worker \(pid \d+\) is in read_batch \(held_up.py:"),
        ("gil", MISSING + r"in hold_the_gil \(held_up.py:"),
        ("stopped", MISSING + "stopped in "),
        ("chain", MISSING + "in read_batch"),
        ("message", MISSING + "in read_batch"),
        ("operation", ASTRAY + r"collective 5 \(broadcast of Float\[16\]\) at share_loss \(\S+\)" + THE_OTHERS),
        ("group", ASTRAY + r"collective 1 of group 1 \(all_reduce .*\) at use_other_group \(\S+\)" + THE_OTHERS),
    ],
    ids=lambda value: value if value.isalpha() else "",
)
def test_each_kind_of_hang_gets_its_verdict(run, each_recording_torch, trouble, verdict):
    stalled = run.start(*FOUR, *WARN, HELD_UP, trouble)
    stalled.wait_for(verdict)
    stalled.signal(signal.SIGTERM)
    stalled.finish(143)


def test_a_slow_rank_is_named_with_its_delay_and_so_is_its_recovery(run, each_recording_torch):
    slow = run.start(*FOUR, HELD_UP, "slow")
    (delay,) = slow.wait_for(rf"{RANK_2} is slow: it has come last in \d+ steps in a row, by ([\d.]+ m?s) a step of")
    assert delay.endswith(" s") or int(delay.split()[0]) > 200
    assert findings(run, slow) == [("slow", [2])]
    run.script("recovered", "")
    slow.wait_for("rank 2 is no longer slow")
    assert findings(run, slow) == []
    run.script("go", "")
    assert slow.finish().err.count("is slow") == 1


def test_uneven_work_and_a_long_pause_on_all_ranks_name_nobody(run, new_torch):
    healthy = run.start(*FOUR, "--stall-warning", 2 * SHORT_TIMEOUT, HELD_UP, "uneven")
    healthy.wait_for("^step 24$")
    run.script("go", "")
    healthy.wait_for("^pausing", 4)
    run.outlast(2 * SHORT_TIMEOUT + 2)
    run.script("resume", "")
    assert not re.search("slow|stood still", healthy.finish().err)


@pytest.mark.parametrize(("trouble", "verdict"), [("stuck", "missing"), ("operation", "astray"), ("size", "astray")])
def test_the_cause_of_a_failed_collective_is_the_rank_that_held_the_others_up(
    run, each_recording_torch, trouble, verdict
):
    failed = run.report(*FOUR, HELD_UP, trouble, SHORT_TIMEOUT, code=None)
    report = failed.json
    assert (report["cause"]["rank"], report["finding"]["verdict"]) == (2, verdict)
    assert re.match(r"read_batch|broadcast|all_reduce", report["cause"]["stack"])
    assert failed.code == report["exit_code"] == (128 + signal.SIGABRT if trouble == "size" else 1)
    assert report["lost_peer"] + report["stopped"] == 3
    assert len(failed.err[failed.err.rindex("dlaunch: " + report["reason"]) :].splitlines()) < 25
    assert run.survivors() == []


@pytest.mark.parametrize("trouble", ["size", "smaller"])
def test_one_tensor_of_three_with_another_size_is_astray_whoever_dies_of_it(run, new_torch, trouble):
    report = run.report("--nproc-per-node", 3, "--preload", "torch", HELD_UP, trouble, code=128 + signal.SIGABRT).json
    assert report["finding"], report
    assert (report["cause"]["rank"], report["finding"]["verdict"], report["finding"]["ranks"]) == (2, "astray", [2])


def test_the_cause_of_a_hang_is_the_rank_that_held_the_others_up(run, new_torch):
    report = run.report(*FOUR, "--hang-timeout", 2 * SHORT_TIMEOUT, HELD_UP, "chain", code=124).json
    cause = report["cause"]
    assert (cause["rank"], cause["held_others_up"], cause["exit_code"], report["stopped"]) == (2, True, None, 3)
    assert cause["stack"].startswith("read_batch (held_up.py:") and re.search(MISSING, report["reason"])


def test_a_world_that_was_destroyed_is_not_compared_with_its_successor(run, each_recording_torch):
    program = """
import os, time, torch, torch.distributed as dist
def join(name):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{name}", rank=int(os.environ["RANK"]), world_size=2)
join("first")
dist.barrier()
print("met", flush=True)
while not os.path.exists("go"): time.sleep(0.05)
dist.destroy_process_group()
join("second")
if dist.get_rank() == 1: time.sleep(600)
dist.all_reduce(torch.ones(1))
"""
    job = run.start("--nproc-per-node", 2, "--preload", "torch", *WARN, run.script("twice.py", program))
    job.wait_for("met", 2)
    run.outlast(2)  # For the hook to have seen the first.
    run.script("go", "")
    assert job.wait_for(r"stood still.*: rank 1 \(.*?\) is (\w+)") == ["missing"]


def test_a_pytorch_without_a_recorder_still_has_its_stacks_compared(run, old_torch):
    stalled = run.start(*FOUR, *WARN, HELD_UP, "loader")
    stalled.wait_for(rf"{RANK_2} is missing: it is in load \(.*\), and its worker \(pid \d+\) is in read_batch")


def test_ranks_that_a_program_starts_itself_are_followed_too(run, new_torch):
    program = f"""
import os, runpy, sys, torch.multiprocessing
def main(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="3")
    runpy.run_path({str(HELD_UP)!r})
torch.multiprocessing.start_processes(main, nprocs=3, start_method="fork")
"""
    run.start(*WARN, run.script("parent.py", program), "stuck").wait_for(MISSING + "in read_batch")


@pytest.mark.parametrize("version", ["2.14", "2.16"])
@pytest.mark.parametrize(
    ("trouble", "verdict"),
    [
        ("missing", rf"{RANK_2} is missing from collective 5 .*: it is in main \(nccl_records.py"),
        ("astray", ASTRAY + r"collective 5 \(broadcast .* at log \(train.py:9\), while .* at backward \(train.py:5\)"),
        ("network", r"all ranks have arrived.*: ranks 0-2 are in collective 5 \(all_reduce of BFloat16\[16, 2\]\)"),
    ],
    ids=lambda value: value if value.isalpha() else "",
)
def test_nccls_records_in_their_documented_form(run, version, trouble, verdict):
    """PyTorch is a stand-in here."""
    flags = ("--nproc-per-node", 3, "--stall-warning", 2)
    run.start(*flags, sys.executable, PROGRAMS / "nccl_records.py", version, trouble).wait_for(verdict)
