"""dlaunchctl attach, in real tmux and from scripts."""

import os
import re
import signal
import subprocess
import sys

import pytest

from support.detached import DEBUGGED, UNTIL_END, Detached, new_id
from support.processes import DLAUNCHCTL, await_condition, await_exit
from support.tmux import Tmux

ways = pytest.mark.parametrize(
    "how", [["--nproc-per-node", 2], ["--nnodes", 2, "--launcher", "local"]], ids=["one node", "launcher"]
)
# Each line on the terminal is a command for the rank.
OBEY = ["sh", "-c", 'printf "rank $RANK> "; while read -r line; do eval "$line"; done']


@pytest.fixture
def debug(run):
    """Starts a job, and returns once its rank 1 has been noted to wait in pdb."""
    run.env["PYTHON_EXEC"] = sys.executable

    def start(*flags):
        job = Detached(run, *flags, run.script("debug.py", DEBUGGED))
        job.follow().wait_for(r"^dlaunch: rank 1 on \S+ waits for input; `dlaunchctl attach --rank 1` takes")
        return job

    return start


def attach_with_pipe(job, *flags):
    return job.spawn("attach", *flags, stdin=subprocess.PIPE, bufsize=0)


@ways
def test_pdb_waits_for_whoever_comes_and_comes_again(run, debug, how):
    job = debug(*how)
    assert [rank["waits_for_input"] for rank in job.status()["ranks"]] == [False, True]
    assert re.search(r"^1 .* waits for input ", job.ctl("status").out, re.M)
    tmux = Tmux(run)
    before = tmux.modes()

    tmux.enter(f"dlaunchctl attach {job.id} --rank 1; echo first $?")
    tmux.wait_for(r"attached to rank 1 on \S+; Ctrl-\] or Ctrl-C leaves it running\n(.*\n)+\(Pdb\)$")
    tmux.press("p", "Space", *"rank+49", "BSpace", "1", "Enter")
    for text in (r"p rank\+41", "42$"):  # The kernel may be late with the echo.
        tmux.wait_for(text)
    tmux.press("C-]")
    tmux.wait_for(r"which goes on\nfirst 0$")
    assert tmux.modes() == before

    tmux.enter(f"clear; dlaunchctl attach {job.id}; echo second $?")  # It finds the rank that waits.
    tmux.wait_for(r"\Adlaunch: attached to rank 1(.*\n)+\(Pdb\)")
    tmux.enter("c")
    tmux.wait_for(r"done 1\n(.*\n)+second 0$")
    assert tmux.modes() == before
    log = job.follow().finish()
    assert re.search("42$", log.out, re.M) and "exited 0" in log.err


@ways
@pytest.mark.parametrize("end", ["C-c", signal.SIGTERM, signal.SIGKILL, "kill-pane"])
def test_one_at_a_time_and_the_job_goes_on_however_that_one_ends(run, how, end):
    job, tmux = Detached(run, *how, *OBEY), Tmux(run)
    before = tmux.modes()
    # Under sh, since an interactive bash would restore the modes by itself.
    tmux.enter(f"sh -c 'trap : INT; \"$@\"; echo code $?; read _' sh dlaunchctl attach {job.id} --rank 1")
    tmux.wait_for("^rank 1>")
    assert tmux.modes() != before
    refusal = job.ctl("attach", "--rank", 1, code=1).err
    pid = int(
        re.search(r"another dlaunchctl has its terminal; leave that one, or end it with `kill (\d+)`", refusal)[1]
    )
    assert "rank 0> " in job.ctl("attach", "--rank", 0).out

    if end == "kill-pane":
        tmux.call(end)
    else:
        tmux.press(end) if end == "C-c" else os.kill(pid, end)
        tmux.wait_for(r"code \d+$")
        await_condition(lambda: tmux.modes() == before, "the old modes")
    await_exit(pid)
    again = attach_with_pipe(job, "--rank", 1)
    again.popen.stdin.write(b"echo $((6 * 7))\n")
    again.wait_for("42")


@ways
def test_the_stdin_rank_has_a_whole_terminal(run, debug, how):
    job, tmux = debug(*how, "--stdin-rank", 1), Tmux(run)
    tmux.enter(f"dlaunchctl attach {job.id}")
    tmux.wait_for(r"^\(Pdb\)$")
    tmux.enter("p tuple(os.get_terminal_size())")
    tmux.wait_for(r"^\(100, 50\)\n\(Pdb\)$")
    tmux.call("resize-window", "-x", 120, "-y", 40)

    def has_new_size():
        tmux.press("Up", "Enter")  # Only readline has a history.
        return re.search(r"^\(120, 40\)$", tmux.screen(), re.M)

    await_condition(has_new_size, "the new size")
    assert "^[" not in tmux.screen()


@pytest.mark.parametrize("flags", [["--redirects", 3], ["--local-ranks-filter", 0], ["--label"], ["--preload", "json"]])
def test_the_prompt_shows_wherever_the_output_goes(run, debug, flags):
    job = debug("--nproc-per-node", 2, *flags)
    with run.script("commands", "p rank + 41\n").open() as file:
        shown = job.ctl("attach", stdin=file).out
    assert shown.count("(Pdb) ") == 2 and "p rank + 41" in shown and "42\n" in shown
    assert job.status()["state"] == "running"  # The end of the file was not passed on.


@ways
def test_much_input_arrives_whole(run, how):
    job = Detached(run, *how, "sh", "-c", "[ $RANK = 0 ] || head -n 20000 > copy")
    lines = run.script("lines", "".join(f"line {number}\n" for number in range(20000)))
    with lines.open() as file:
        assert "left rank 1" in job.ctl("attach", "--rank", 1, stdin=file).err
    assert (run.folder / "copy").read_text() == lines.read_text()


@ways
def test_a_suspended_client_does_not_hold_the_job_up(run, how):
    job = Detached(run, *how, *OBEY)
    client = attach_with_pipe(job, "--rank", 1)
    client.popen.stdin.write(b"echo 'begun'; until [ -e go ]; do sleep 0.1; done; seq 1200000; touch done\n")
    client.wait_for("begun$")
    client.signal(signal.SIGSTOP)
    (run.folder / "go").touch()
    await_condition((run.folder / "done").exists, "the end of the output")
    client.signal(signal.SIGCONT)
    client.wait_for("this terminal fell behind")


@ways
def test_a_restart_ends_the_attachment_and_gives_a_new_terminal(run, how):
    job = Detached(run, *how, "--max-restarts", 1, *OBEY)
    client = attach_with_pipe(job, "--rank", 1)
    client.popen.stdin.write(b"echo last' 'words >&2; exit 1\n")
    assert "last words" in client.finish().out and "since it has ended" in client.err
    job.follow("--rank", 1).wait_for("rank 1> ", 2)
    with run.script("commands", "echo attempt $TORCHELASTIC_RESTART_COUNT\n").open() as file:
        assert "attempt 1" in job.ctl("attach", "--rank", 1, stdin=file).out


def test_the_loss_of_the_node_ends_the_attachment(run):
    job = Detached(run, "--nnodes", 2, "--launcher", "local", *OBEY)
    client = attach_with_pipe(job, "--rank", 1)
    client.popen.stdin.write(b"kill -KILL $(cut -d' ' -f4 /proc/$PPID/stat)\n")  # Its agent.
    assert "since its node has left the job" in client.finish().err


def test_peers_on_one_machine(run):
    name = new_id()
    for peer in run.peers(2, "--detach", "--rdzv-id", name, *OBEY):
        assert peer.finish().out == name + "\n"
    clients = [run.spawn(DLAUNCHCTL, "attach", name, "--rank", rank) for rank in range(2)]
    assert [client.finish().out for client in clients] == ["rank 0> ", "rank 1> "]


def test_ranks_that_cannot_be_attached_to(run):
    with run.script("input", "").open() as file:
        job = Detached(run, "--nproc-per-node", 2, "sh", "-c", "[ $RANK = 1 ] || exec sleep 600", stdin=file)
    assert "it reads the file that was dlaunch's standard input" in job.ctl("attach", code=1).err
    assert "has no rank 2; it has 2 ranks" in job.ctl("attach", "--rank", 2, code=2).err
    await_condition(lambda: job.status()["ranks"][1]["state"] == "exited", "rank 1 to exit")
    assert "has exited; `dlaunchctl logs --rank 1`" in job.ctl("attach", "--rank", 1, code=1).err
    assert "--stdin-rank none" in Detached(run, "--stdin-rank", "none", *UNTIL_END).ctl("attach", code=1).err
