"""A node that cannot run ranks mends itself or says why, and spends no restart on it."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.peers import missing
from support.processes import DLAUNCH, SANITIZERS, SHORT_TIMEOUT, await_condition

FAN_OUT = ["--launcher", "local", "--nnodes", 1]
BOTH_WAYS = pytest.mark.parametrize("mode", [[], FAN_OUT], ids=["alone", "fan-out"])
SCRATCH = '"$(dirname "$DLAUNCH_HEARTBEAT_FILE")"'


@BOTH_WAYS
@pytest.mark.parametrize("removed", [SCRATCH, '"$TMPDIR"'], ids=["folder", "TMPDIR"])
def test_a_restart_makes_the_temporary_folder_again(run, mode, removed):
    script = f"""
        echo $DLAUNCH_ATTEMPT
        [ $DLAUNCH_ATTEMPT != 0 ] || {{ rm -r {removed}; exit 1; }}
        touch "$DLAUNCH_HEARTBEAT_FILE" && stat -c %a {SCRATCH}"""
    assert run.run(*mode, "--max-restarts", 3, "sh", "-c", script).out == "0\n1\n700\n"
    run.await_nothing_left()


def test_a_job_that_is_watched_for_hangs_gets_its_temporary_folder_back_while_it_runs(run):
    job = run.start("--hang-timeout", 4 * SHORT_TIMEOUT, "sh", "-c", "while echo alive; do sleep 0.2; done")
    job.wait_for("alive")
    (folder,) = run.scratch.iterdir()
    folder.rename(run.folder / "removed")  # In one step, since dlaunch may put files back.
    await_condition(folder.exists, "the folder")
    job.signal(signal.SIGTERM)
    job.finish(143)
    run.await_nothing_left()


def test_a_link_in_the_place_of_the_temporary_folder_is_not_followed(run):
    kept = run.script("other/kept", "")
    script = f"echo ran; rm -r {SCRATCH} && ln -s {kept.parent} {SCRATCH}; exit 1"
    job = run.run("--max-restarts", 3, "sh", "-c", script, code=125)
    assert job.out == "ran\n" and "was removed, and something else has its name" in job.err
    assert kept.exists() and kept.parent.stat().st_mode & 0o777 == 0o755


def test_a_restart_makes_the_log_folder_again(run):
    script = "echo $DLAUNCH_ATTEMPT; [ $DLAUNCH_ATTEMPT = 1 ] || { rm -r logs; exit 1; }"
    job = run.run("--log-dir", "logs", "-r", 1, "--max-restarts", 1, "sh", "-c", script)
    (log,) = run.folder.glob("logs/*/attempt_1/0/stdout.log")
    assert log.read_text() == "1\n" and "warning" not in job.err


def test_a_working_directory_that_is_gone_is_named(run):
    (run.folder / "gone").mkdir()
    script = 'echo ran; rmdir "$PWD"; exit 1'
    job = run.run(*FAN_OUT, "--max-restarts", 3, "sh", "-c", script, cwd=run.folder / "gone", code=125)
    assert job.out == "ran\n" and f"cannot enter the working directory '{run.folder}/gone'" in job.err
    assert "#!" not in job.err and "restart 2" not in job.err


@BOTH_WAYS
@pytest.mark.parametrize(("harm", "code"), [("rm", 127), ("chmod -x", 126)])
def test_a_program_that_can_no_longer_run_is_named(run, mode, harm, code):
    program = run.script("program", f'#!/bin/sh\necho ran; {harm} "$0"; exit 1\n')
    job = run.run(*mode, "--max-restarts", 3, program, code=code)
    assert job.out == "ran\n" and "leave it in place until the job has ended" in job.err
    assert "#!" not in job.err and "restart 2" not in job.err


def test_a_python_script_that_has_gone_is_named(run):
    run.script("train.py", "import os, sys\nos.remove(__file__)\nsys.exit(1)\n", 0o644)
    job = run.run("--max-restarts", 3, "train.py", code=127)
    assert "cannot run 'train.py' on" in job.err and "restart 2" not in job.err


@pytest.fixture
def few_processes(run):
    """Starts dlaunch as a user of its own, who may have 30 processes and threads."""
    if os.geteuid() != 0:
        missing("root, to be another user,")
    if SANITIZERS:
        pytest.skip("a sanitizer needs threads of its own")
    uid = 40000 + os.getpid() % 10000
    limited = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "prlimit", "--nproc=30"]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, uid, uid)
        dlaunch = shutil.copy(DLAUNCH, folder)
        yield lambda *words: run.spawn(*limited, dlaunch, *words, cwd=Path(folder), env={"TMPDIR": folder})


# Takes every process that is left, and keeps them until it ends.
USE_UP = """$| = 1; pipe R, W;
    while (defined($pid = fork)) { if (!$pid) { close W; <R>; exit } }
    print "none left\\n"; print STDERR "nor here\\n";"""


@BOTH_WAYS
@pytest.mark.parametrize("logs", [[], ["--log-dir", "logs", "--tee", 3]], ids=["console", "logs"])
def test_a_rank_that_uses_up_the_processes_keeps_its_output_and_its_code(few_processes, mode, logs):
    job = few_processes(*mode, *logs, "perl", "-e", USE_UP + "exit 7").finish(7)
    assert "none left" in job.out and "nor here" in job.err


@BOTH_WAYS
def test_term_is_obeyed_with_no_process_left(run, few_processes, mode):
    job = few_processes(*mode, "perl", "-e", USE_UP + "sleep 600")
    job.wait_for("none left")
    job.signal(signal.SIGTERM)
    assert "stopped by SIGTERM" in job.finish(143).err
    assert run.survivors() == []
