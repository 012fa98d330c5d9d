"""PBS knows a job's processes by their session. A few lines of Python stand in for pbs_mom."""

import os
import signal
import sys

import pytest

from support.peers import LISTEN
from support.processes import DLAUNCH, kill_all, parent_of

PBS = {"PBS_JOBID": "7.login"}
FORMS = {"one node": ["--nproc-per-node", 2], "launcher": ["--launcher", "local", "--nnodes", 2]}
MOM = """import os, signal, sys
open("/proc/self/comm", "w").write("pbs_mom")
for pid in sys.argv[2:]:
    os.kill(int(pid), signal.Signals[sys.argv[1]])
print("sent", flush=True)
signal.pause()"""

each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def session_of(run, job):
    return [pid for pid in run.survivors() if os.getsid(pid) == job.pid]


@each_form
def test_ranks_stay_in_the_jobs_session_under_pbs_alone(run, form):
    for env, stays in ((PBS, True), ({}, False)):
        job = run.start(*form, *LISTEN, env=env)
        assert [os.getsid(rank) == job.pid for rank in job.ready(2).values()] == [stays] * 2


@each_form
def test_ranks_get_a_signal_for_the_session_once(run, form):
    job = run.start(*form, *LISTEN, "USR2=0", env=PBS)
    ranks = job.ready(2)
    for name in ("USR1", "TERM"):
        run.spawn(sys.executable, "-c", MOM, f"SIG{name}", *session_of(run, job)).wait_for("sent")
        job.wait_for(f"got {name}", 2)
        run.outlast(1)  # dlaunch would have passed it on by now.
    for rank in ranks.values():
        os.kill(rank, signal.SIGUSR2)
    assert [job.finish(143).out.count(f"got {name}") for name in ("USR1", "TERM")] == [2, 2]


def test_a_program_that_has_left_the_session_gets_term_from_dlaunch(run):
    job = run.start("--shutdown-timeout", "1h", "setsid", "--wait", *LISTEN, "TERM=0", env=PBS)
    job.ready(1)
    run.spawn(sys.executable, "-c", MOM, "SIGTERM", *session_of(run, job)).wait_for("sent")
    assert job.finish(143).out.count("got TERM") == 1


def test_a_rank_that_has_left_the_session_gets_each_signal_from_dlaunch(run):
    leave = "import os, sys; os.setpgid(0, os.getpgid(os.getppid())); os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])"
    job = run.start("--shutdown-timeout", "1h", sys.executable, "-c", leave, *LISTEN, "TERM=0", env=PBS)
    job.ready(1)
    for name in ("USR1", "TERM"):
        run.spawn(sys.executable, "-c", MOM, f"SIG{name}", *session_of(run, job)).wait_for("sent")
        job.wait_for(f"got {name}")
    assert job.finish(143).out.count("got ") == 2


@each_form
def test_nothing_outlives_a_kill_of_the_session(run, form):
    job = run.start(*form, "sh", "-c", "setsid sh -c 'echo ready $RANK $$; exec sleep 600' & wait", env=PBS)
    job.ready(2)
    doomed = session_of(run, job)
    for pid in doomed:
        os.kill(pid, signal.SIGSTOP)  # So that none can react to another's death.
    kill_all(doomed)
    run.await_nothing_left()


@pytest.mark.parametrize("victim", ["agent", "guard", "keeper"])
def test_nothing_outlives_any_one_of_dlaunchs_processes(run, victim):
    job = run.start("sh", "-c", "setsid sleep 600 & echo ready 0 $$; wait", env=PBS)
    keeper = parent_of(job.ready(1)[0])
    os.kill(keeper, signal.SIGSTOP)
    os.kill({"agent": job.pid, "guard": parent_of(keeper), "keeper": keeper}[victim], signal.SIGKILL)
    job.finish(-signal.SIGKILL if victim == "agent" else 125)
    run.await_nothing_left()


@each_form
def test_ranks_have_no_controlling_terminal_in_an_interactive_job(run, form):
    on_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]))"
    probe = "true 2>/dev/null </dev/tty && echo has one || echo has none"
    script = f'{probe}; exec "$@" sh -c "{probe}"'
    job = run.spawn(sys.executable, "-c", on_terminal, "sh", "-c", script, "sh", DLAUNCH, *form, env=PBS).finish()
    assert job.out.splitlines() == ["has one", "has none", "has none"]
