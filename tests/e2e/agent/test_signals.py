"""Stopping a job, and leaving nothing behind."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from support.peers import LISTEN
from support.processes import (
    DLAUNCH,
    SHORT_TIMEOUT,
    await_condition,
    await_exit,
    is_alive,
    parent_of,
    stat_fields,
)

LOCAL = ("--nnodes", 2, "--launcher", "local")
STOPS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT]
LISTENER = " ".join(map(str, LISTEN))
# Leaves a grandchild that has its own session, no environment, and ignores what it can.
ESCAPE = "(trap '' TERM INT HUP; setsid env -i DLAUNCH_TEST_MARK=$DLAUNCH_TEST_MARK sleep 600 &)"


def heard(*processes):
    return sorted(line for process in processes for line in process.lines if line.startswith("got"))


@pytest.mark.parametrize("number", STOPS, ids=lambda number: number.name)
def test_a_stop_signal_to_one_peer_reaches_every_rank_once(run, number):
    name = number.name[3:]
    peers = run.peers(2, "--nproc-per-node", 2, "--shutdown-timeout", SHORT_TIMEOUT, *LISTEN)
    for peer in peers:
        peer.ready(2)
    peers[1].signal(number)
    for peer in peers:
        assert f"stopped by {number.name}" in peer.finish(128 + number).err
    assert heard(*peers) == [f"got {name} {rank}" for rank in range(4)]


@pytest.mark.parametrize("number", STOPS, ids=lambda number: number.name)
def test_a_stop_signal_to_the_launcher_wins_over_the_ranks_codes(run, number):
    job = run.start(*LOCAL, *LISTEN, f"{number.name[3:]}=0")
    job.ready(2)
    job.signal(number)
    assert len(heard(job.finish(128 + number))) == 2
    assert run.survivors() == []


@pytest.mark.parametrize("how", [("--nproc-per-node", 2), LOCAL])
def test_a_second_ctrl_c_on_the_terminal_kills(run, how):
    keyboard, terminal = pty.openpty()
    job = run.start(
        *how, "--shutdown-timeout", "1h", *LISTEN, preexec_fn=lambda: os.close(os.open(os.ttyname(terminal), os.O_RDWR))
    )
    job.ready(2)
    os.write(keyboard, b"\x03")
    job.wait_for("got INT", 2)
    os.write(keyboard, b"\x03")
    assert heard(job.finish(130)) == ["got INT 0", "got INT 1"]


def test_a_second_ctrl_c_kills_on_the_other_nodes_too(run):
    peers = run.peers(2, "--shutdown-timeout", "1h", *LISTEN)
    for peer in peers:
        peer.ready(1)
    peers[1].signal(signal.SIGINT)
    peers[0].wait_for("killed after --shutdown-timeout, or at a second Ctrl-C")
    peers[1].signal(signal.SIGINT)
    for peer in peers:
        peer.finish(130)


@pytest.mark.parametrize("how", [("--nproc-per-node", 2), LOCAL])
def test_neither_an_early_exit_nor_a_second_term_shortens_the_time_to_checkpoint(run, how):
    job = run.start(*how, "--shutdown-timeout", "1h", *LISTEN, "0:TERM=1", "ALRM=0")
    ranks = job.ready(2)
    job.signal(signal.SIGTERM)
    await_exit(ranks[0])
    job.signal(signal.SIGTERM)
    job.wait_for("waiting for the ranks")
    os.kill(ranks[1], signal.SIGALRM)
    assert heard(job.finish(143)) == ["got ALRM 1", "got TERM 0", "got TERM 1"]


@pytest.mark.parametrize("prefix", ["", "setsid"])
def test_a_program_under_a_wrapper_script_keeps_its_time_to_checkpoint(run, prefix):
    job = run.start("--shutdown-timeout", "1h", "sh", "-c", f"{prefix} {LISTENER} ALRM=0; true")
    program = job.ready(1)[0]
    job.signal(signal.SIGTERM)
    job.wait_for("waiting for the ranks")
    run.run("sh", "-c", ESCAPE)  # Takes as long as a mere leftover is given.
    os.kill(program, signal.SIGALRM)
    assert heard(job.finish(143)) == ["got ALRM 0", "got TERM 0"]


def test_ctrl_c_does_not_wait_for_a_scripts_background_job(run):
    job = run.start("--shutdown-timeout", "1h", "sh", "-c", "(echo started; exec sleep 600) & wait")
    job.wait_for("started")
    job.signal(signal.SIGINT)
    job.finish(130)


def test_a_stopped_rank_still_hears_the_signal(run):
    job = run.start("--shutdown-timeout", "1h", *LISTEN, "TERM=0")
    rank = job.ready(1)[0]
    os.kill(rank, signal.SIGSTOP)
    await_condition(lambda: stat_fields(rank)[0] == "T", "the stop")
    job.signal(signal.SIGTERM)
    assert heard(job.finish(143)) == ["got TERM 0"]


def test_a_stop_during_the_roll_call_ends_every_node(run):
    peers = run.peers(3, "true", ranks=[0, 1])
    peers[0].wait_for("2 of 3")
    peers[1].signal(signal.SIGTERM)
    for peer in peers:
        peer.finish(143)


def test_nohup_is_honoured(run):
    job = run.spawn("nohup", DLAUNCH, *LISTEN, "USR1=0")
    job.ready(1)
    job.signal(signal.SIGHUP)
    job.signal(signal.SIGUSR1)
    assert heard(job.finish()) == ["got USR1 0"]


@pytest.mark.parametrize("name", ["USR1", "USR2"])
def test_user_signals_reach_this_nodes_ranks_once_and_not_their_children(run, name):
    peers = run.peers(2, "--nproc-per-node", 2, "sh", "-c", f"RANK=9 {LISTENER} TERM=0 & exec {LISTENER} TERM=0")
    for peer in peers:
        peer.ready(4)
    peers[1].signal(signal.Signals["SIG" + name])
    peers[1].wait_for(f"got {name}", 2)
    peers[0].signal(signal.SIGTERM)
    lines = heard(*(peer.finish(143) for peer in peers))
    assert [line for line in lines if "TERM" not in line] == [f"got {name} 2", f"got {name} 3"]
    assert len(lines) == 10


@pytest.mark.parametrize("name", ["ALRM", "XCPU", "USR1"])
@pytest.mark.parametrize("target", ["launcher", "agent", "agent and keeper"])
def test_a_signal_to_handle_stops_a_fan_out_wherever_it_arrives(run, name, target):
    number = signal.Signals["SIG" + name]
    job = run.start(*LOCAL, "--signals-to-handle", number.name, *LISTEN, f"{name}=0")
    keeper = parent_of(job.ready(2)[1])
    agent = parent_of(keeper)
    for pid in {"launcher": [job.pid], "agent": [agent], "agent and keeper": [keeper, agent]}[target]:
        os.kill(pid, number)
    assert f"stopped by {number.name}" in job.finish(128 + number).err
    assert heard(job) == [f"got {name} 0", f"got {name} 1"]


def test_user_signals_to_the_launcher_reach_every_rank(run):
    job = run.start(*LOCAL, *LISTEN, "USR2=0")
    job.ready(2)
    job.signal(signal.SIGUSR2)
    assert heard(job.finish()) == ["got USR2 0", "got USR2 1"]


@pytest.mark.parametrize("code", [0, 3])
def test_a_setsid_grandchild_does_not_outlive_the_job(run, code):
    run.run(*LOCAL, "--shutdown-timeout", 3, "sh", "-c", f"{ESCAPE}; exit {code}", code=code)
    assert run.survivors() == []


@pytest.mark.parametrize("victim", ["agent", "agent's group", "keeper", "launcher"])
def test_nothing_survives_sigkill(run, victim):
    how = LOCAL if victim == "launcher" else ("--nproc-per-node", 2)
    job = run.start(*how, "sh", "-c", f"{ESCAPE}; exec {LISTENER}")
    keeper = parent_of(job.ready(2)[0])
    os.kill({"keeper": keeper, "agent's group": -job.pid}.get(victim, job.pid), signal.SIGKILL)
    job.finish(125 if victim == "keeper" else -signal.SIGKILL)
    run.await_nothing_left()


def test_ranks_die_even_if_agent_and_keeper_are_killed_together(run):
    job = run.start(*LISTEN)
    rank = job.ready(1)[0]
    keeper = parent_of(rank)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(keeper, number)
        job.signal(number)
    await_exit(rank)


@pytest.mark.parametrize("ending", ["stop", "keeper killed"])
def test_nothing_outside_the_job_is_signalled(run, ending):
    # Both bystanders share dlaunch's process group. One is its child, and one becomes so when its parent dies.
    bystander = f"{LISTENER} >/dev/stderr"
    rank = f"sh -c 'setsid sleep 600 & {LISTENER} TERM=0'"
    script = f"RANK=7 {bystander} & (RANK=8 {bystander} & wait) & exec {DLAUNCH} {rank}"
    job = run.spawn("sh", "-c", script)
    pids = job.ready(3)
    middle = parent_of(pids[8])
    os.kill(middle, signal.SIGKILL)
    await_exit(middle)
    assert parent_of(pids[7]) == parent_of(pids[8]) == job.pid

    if ending == "stop":
        job.signal(signal.SIGTERM)
    else:
        os.kill(parent_of(parent_of(pids[0])), signal.SIGKILL)
    await_exit(job.pid)
    assert sorted(run.survivors()) == sorted([pids[7], pids[8]])
    assert is_alive(pids[7]) and "got" not in job.err


def test_a_chain_of_forks_is_ended(run):
    chain = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
while os.fork() == 0:
    os.setsid()
    time.sleep(0.05)
"""
    run.run(sys.executable, "-c", chain)
    assert run.survivors() == []


@pytest.mark.parametrize("daemon", ["systemd", "sbatchd"])
def test_a_signal_that_a_daemon_sends_to_every_process_is_not_passed_on_again(run, daemon):
    job = run.start(*LISTEN, "TERM=0")
    (rank,) = job.ready(1).values()
    # A stand-in for systemd or LSF's daemon, which dlaunch knows by their names. The rank is spared, to count the rest.
    (run.folder / daemon).symlink_to("/bin/sh")
    script = f"kill -USR1 {parent_of(rank)} {job.pid}; kill -USR2 {job.pid}; read -r end"
    sender = run.spawn(run.folder / daemon, "-c", script, stdin=subprocess.PIPE)
    # The keeper has not had this one, so it is passed on, and later than USR1 would have been.
    job.wait_for("got USR2")
    sender.popen.stdin.close()
    job.signal(signal.SIGTERM)
    assert "got USR1" not in job.finish(143).out


@pytest.mark.parametrize(("name", "passed_on"), [("ALRM", "ALRM"), ("XCPU", "TERM")])
@pytest.mark.parametrize("flags", [["--nproc-per-node", 2], ["--nnodes", 2, "--launcher", "local"]])
def test_a_schedulers_signal_for_a_limit_stops_the_job_unasked(run, flags, name, passed_on):
    job = run.start(*flags, *LISTEN, f"{passed_on}=0")
    job.ready(2)
    number = signal.Signals["SIG" + name]
    job.signal(number)
    assert heard(job.finish(128 + number)) == [f"got {passed_on} 0", f"got {passed_on} 1"]
    assert f"stopped by SIG{name}" in job.err
