"""USR1 reaches the program that handles it, whatever scripts stand above that."""

import os
import shlex
import signal
import sys

import pytest

from support.peers import LISTEN
from support.processes import parent_of

LISTENER = shlex.join(map(str, LISTEN))
# Its child would print the signal too.
PROGRAM = """import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"saved\\n"))
signal.signal(signal.SIGUSR2, lambda *_: os._exit(0))
if os.fork():
    os.write(1, f"ready {os.environ['RANK']} {os.getpid()}\\n".encode())
while True:
    time.sleep(0.05)
"""
TRAIN = f"{sys.executable} -IS train.py"
TRAP = "trap 'echo trapped; kill $!' SIGUSR1"
ONLY_HELPER_HANDLES = """import os, signal, time
if not os.fork():
    signal.signal(signal.SIGUSR1, lambda *_: None)
    os.write(1, f"ready 0 {os.getppid()}\\n".encode())
time.sleep(600)
"""


@pytest.mark.parametrize(
    "script",
    [
        f"#!/bin/sh\n{TRAIN}",
        f"#!/bin/bash\n{TRAIN}",
        f"#!/bin/bash\ntrap 'rm -f scratch' EXIT\n# trap save USR1 USR2\n{TRAIN}",
        f"#!/bin/bash\nsh -c '{TRAIN}; true'",
        f"#!/bin/bash\n{TRAIN} &\nwait",
    ],
    ids=["sh", "bash", "trap on exit", "nested", "background"],
)
def test_the_program_gets_it_once_and_its_script_lives(run, script):
    run.script("train.py", PROGRAM)
    job = run.start("--nproc-per-node", 2, run.script("run.sh", f"{script}\necho went on\n"))
    job.ready(2)
    job.signal(signal.SIGUSR1)
    job.wait_for("saved", 2)
    job.signal(signal.SIGUSR2)
    assert [job.finish().out.count(text) for text in ("saved", "went on")] == [2, 2]
    assert job.messages == ""


def test_a_program_in_a_pipeline_that_waits_for_the_signal_gets_it(run):
    job = run.start("bash", "-c", f"{LISTENER} USR1=0 | cat; echo went on")
    job.ready(1)
    job.signal(signal.SIGUSR1)
    assert job.finish().out.splitlines()[1:] == ["got USR1 0", "went on"]


@pytest.mark.parametrize(
    "traps",
    [TRAP, f"trap true EXIT\n{TRAP}", "trap true EXIT\n" + TRAP.replace("; ", "\n"), "trap true EXIT\n. ./traps"],
)
def test_a_script_that_traps_it_is_the_only_one_to_get_it(run, traps):
    run.script("traps", TRAP)
    script = f"#!/bin/bash\n{traps}\n{LISTENER} TERM=0 &\nwait; wait\n"
    job = run.start(run.script("run.sh", script))
    job.ready(1)
    job.signal(signal.SIGUSR1)
    assert job.finish().out.splitlines()[1:] == ["trapped", "got TERM 0"]


@pytest.mark.parametrize("line", ["source ./settings", 'source "$PWD/venv/bin/activate"'])
def test_a_script_that_sources_its_environment_and_traps_exit_lives(run, line):
    for name in ("settings", "venv/bin/activate"):
        run.script(name, "export A=1\n")
    job = run.start(run.script("run.sh", f"#!/bin/bash\n{line}\ntrap 'echo cleanup' EXIT\n{LISTENER} USR2=0\n"))
    (program,) = job.ready(1).values()
    job.signal(signal.SIGUSR1)
    job.wait_for("got USR1")
    os.kill(program, signal.SIGUSR2)
    assert job.finish().out.splitlines()[1:] == ["got USR1 0", "got USR2 0", "cleanup"]


def test_ranks_without_a_handler_are_named(run):
    rank = f"if [ $RANK = 0 ]; then {LISTENER} TERM=0; else echo ready $RANK $$; sleep 600; fi; true"
    job = run.start("--nproc-per-node", 3, "sh", "-c", rank)
    job.ready(3)
    job.signal(signal.SIGUSR1)
    assert f"no process of ranks 1-2 on {os.uname().nodename} handles SIGUSR1" in job.finish(138).err
    assert "ends a rank that has no handler" in job.err


@pytest.mark.parametrize("sender", ["dlaunch", "scheduler"])
@pytest.mark.parametrize("program", ["train.py", "./train", "./exec.sh", "shim/python"])
def test_a_helper_does_not_take_the_place_of_a_program_that_dies_of_it(run, program, sender):
    run.script("train.py", ONLY_HELPER_HANDLES)
    run.script("train", f"#!{sys.executable}\n{ONLY_HELPER_HANDLES}")
    run.script("exec.sh", f"#!/bin/sh\nexec {TRAIN}\n")
    run.script("shim/python", "#!/bin/sh\nexec ./python -IS train.py\n")
    (run.folder / "python").symlink_to(sys.executable)
    job = run.start(program)
    (rank,) = job.ready(1).values()
    if sender == "dlaunch":
        job.signal(signal.SIGUSR1)
    else:
        os.killpg(rank, signal.SIGUSR1)
    assert "goes on as the rank" not in job.finish(138).err


def test_a_script_that_dies_of_dlaunchs_own_signal_ends_its_rank(run):
    job = run.start("bash", "-c", f"trap true EXIT; eval true; {LISTENER} TERM=0; true")
    job.ready(1)
    job.signal(signal.SIGUSR1)
    assert "goes on as the rank" not in job.finish(138).err


@pytest.mark.parametrize(("code", "shell"), [(0, ["sh"]), (7, [])])
def test_a_program_whose_script_the_signal_has_killed_goes_on_as_the_rank(run, code, shell):
    job = run.start(*shell, run.script("run.sh", f"#!/bin/sh\n{LISTENER} USR2={code}; true\n"))
    (program,) = job.ready(1).values()
    os.killpg(parent_of(program), signal.SIGUSR1)
    job.wait_for("its program goes on as the rank")
    job.signal(signal.SIGUSR2)
    assert job.finish(code).out.splitlines()[1:] == ["got USR1 0", "got USR2 0"]
