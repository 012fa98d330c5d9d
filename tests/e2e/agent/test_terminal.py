"""dlaunch on a terminal, in real tmux."""

import os
import signal
import sys

import pytest

from support.peers import require, require_modules
from support.processes import SHORT_TIMEOUT, agent_of, await_condition, free_port, is_stopped, parent_of, signal_all
from support.tmux import Tmux

ways = pytest.mark.parametrize(
    "how", ["--nproc-per-node 2", "--nnodes 2 --launcher local"], ids=["one node", "launcher"]
)
SLEEPER = "sh -c 'echo ready $RANK $$; exec sleep 600'"


@pytest.fixture
def tmux(run):
    run.env.setdefault("PYTHON_EXEC", sys.executable)
    return Tmux(run)


@ways
def test_pdb_on_the_chosen_rank(run, tmux, how):
    program = """
import os, sys
rank = int(os.environ["RANK"])
print("tty", rank, [os.isatty(fd) for fd in range(3)])
if rank == 1:
    breakpoint()
print("done", rank)
"""
    run.script("debug.py", program)
    before = tmux.modes()
    tmux.enter(f"dlaunch {how} --stdin-rank 1 debug; echo code $?")
    for line in (r"tty 0 \[False, False, False\]", r"tty 1 \[True, True, True\]", "done 0", r"\(Pdb\)"):
        tmux.wait_for(line)
    tmux.press("p", "Space", *"rank+49", "BSpace", "1", "Enter")
    tmux.wait_for(r"p rank\+41\n42$")
    tmux.enter("c")
    tmux.wait_for("^done 1\ncode 0$")
    assert tmux.modes() == before


def test_tqdm_and_colours(run, new_torch, tmux):
    require_modules(new_torch, "tqdm")
    run.script("bar.py", "import tqdm\nfor _ in tqdm.trange(50, mininterval=0, colour='green'): pass\n")
    tmux.enter("dlaunch --launcher local bar; echo code $?")
    bar = tmux.wait_for(r"\n(100%.*50/50.*)\ncode 0")[1]
    assert len(bar) > 90 and tmux.screen().count("/50") == 1
    assert "\x1b[32m" in tmux.screen("-e")


@ways
def test_the_window_size_follows(tmux, how):
    script = 'trap "stty size" WINCH; stty size; while sleep 0.05; do :; done'
    tmux.enter(f"dlaunch {how} sh -c '[ $RANK = 1 ] && exec sleep 600; {script}'")
    tmux.wait_for("^50 100$")
    tmux.call("resize-window", "-x", 120, "-y", 40)
    tmux.wait_for("^40 120$")


@ways
@pytest.mark.parametrize("end", ["C-c", signal.SIGTERM, signal.SIGKILL])
def test_the_terminal_is_restored_however_dlaunch_ends(tmux, how, end):
    before = tmux.modes()
    # Under sh, since an interactive bash would restore the modes by itself.
    tmux.enter(f"sh -c 'trap : INT; \"$@\"; echo code $?; read _' sh dlaunch {how} {SLEEPER}")
    agent = agent_of(int(tmux.wait_for(r"^ready 0 (\d+)")[1]))
    await_condition(lambda: tmux.modes() != before, "the raw mode")
    if end == "C-c":
        tmux.press(end)
    else:
        os.kill(parent_of(agent) if "launcher" in how else agent, end)
    tmux.wait_for(f"code {128 + (signal.SIGINT if end == 'C-c' else end)}$")
    await_condition(lambda: tmux.modes() == before, "the old modes")


def test_suspending_and_the_background(tmux):
    require("dash")
    tmux.enter("PS1='dash> ' exec dash -i")  # Unlike bash, it leaves the modes as a suspended job has left them.
    tmux.wait_for("^dash>$")
    before = tmux.modes()
    tmux.enter("dlaunch sh -c 'echo started; while read line; do echo rank got $line; done'")
    tmux.wait_for("^started")
    await_condition(lambda: tmux.modes() != before, "the raw mode")
    tmux.press("C-z")
    tmux.wait_for("Stopped")
    assert tmux.modes() == before
    tmux.enter("bg")
    tmux.enter("echo shell got $((6 * 7))")
    tmux.wait_for("shell got 42")
    assert tmux.modes() == before
    tmux.enter("fg")
    await_condition(lambda: tmux.modes() != before, "the raw mode")
    tmux.enter("more")
    tmux.wait_for("^rank got more")
    tmux.press("C-d")
    tmux.wait_for(r"^dash>\n+\Z")
    assert tmux.modes() == before


@pytest.mark.parametrize("redirection", ["", "</dev/null"])
def test_a_job_of_several_nodes_waits_for_its_suspended_launcher(run, tmux, redirection):
    rank = f'trap "exit 0" USR1; echo $$ >{run.folder}/pid$RANK; while :; do sleep 1 & wait; done'
    tmux.enter(f"dlaunch --launcher local --nnodes 2 --heartbeat-timeout {SHORT_TIMEOUT} sh -c '{rank}' {redirection}")
    files = [run.folder / f"pid{number}" for number in range(2)]
    await_condition(lambda: all(file.exists() and file.read_text() for file in files), "both ranks")
    ranks = [int(file.read_text()) for file in files]
    tmux.press("C-z")
    await_condition(lambda: all(map(is_stopped, ranks)), "the ranks to stop")
    run.outlast(2 * SHORT_TIMEOUT)
    tmux.enter("fg; echo code $?")
    run.outlast(SHORT_TIMEOUT + 1)  # A lease that was not renewed would end by now.
    signal_all(ranks, signal.SIGUSR1)
    tmux.wait_for("^code 0")


def test_a_slow_start_keeps_one_line_that_counts(run, tmux):
    port = free_port()
    tmux.enter(f"dlaunch --nnodes 3 --node-rank 0 --master-port {port} echo all here")
    tmux.wait_for("1 of 3 nodes joined")
    run.peers(3, "true", port=port, ranks=[1])
    tmux.wait_for("2 of 3 nodes joined")
    assert tmux.screen().count("joined") == 1
    run.peers(3, "true", port=port, ranks=[2])
    tmux.wait_for("^all here")
    assert "joined" not in tmux.screen()


def test_a_launcher_counts_too(run, tmux):
    run.script("bin/ssh", "#!/bin/sh\nexec sleep 600\n")  # A stand-in for a login that hangs.
    tmux.enter("PATH=$PWD/bin:$PATH dlaunch --hosts localhost,slow.invalid true")
    tmux.wait_for(r"waiting for ([3-9]|\d\d+) s: 1 of 2 nodes joined; missing: slow.invalid")
    assert tmux.screen().count("joined") == 1


@pytest.mark.parametrize(("variable", "coloured"), [("NO_COLOR=", True), ("NO_COLOR=1", False), ("TERM=dumb", False)])
def test_colour_only_where_it_is_welcome(tmux, variable, coloured):
    tmux.enter(f"{variable} dlaunch false")
    tmux.wait_for("failed with exit code 1")
    assert ("\x1b[31m" in tmux.screen("-e")) == coloured
