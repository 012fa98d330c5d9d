"""dlaunch.start and its Job, and `python -m dlaunch`."""

import json
import signal
import subprocess
import sys

from support.peers import DESCRIBE, column, described, stand_in_gpus
from support.processes import agent_of


def test_options_become_flags_and_wait_returns_the_report(run, caller):
    job = caller(f"""
import datetime, pathlib
options = dict(env=dict(COLOUR="red, and = blue", SIZE=1), no_restart_on=[2, 42], role=None, label=False, quiet=True)
options.update(join_timeout=datetime.timedelta(minutes=3), report=pathlib.Path("report.json"), **TWO_NODES)
job = dlaunch.start({[*map(str, DESCRIBE), "--label", "a b"]} + [0.1, True], **options)
assert job.wait()["world_size"] == 4 and job.exit_code == 0
assert job.status()["state"] == "succeeded" and job.stacks()["groups"] == []
assert job.history()["history"] == job.wait()["history"] != [] and job.history()["goodput"] == 1
job.stop()
""").finish()
    ranks = described(job)
    assert column(ranks, "COLOUR", "SIZE", "ROLE_NAME") == [("red, and = blue", "1", "default")] * 4
    assert ranks[0]["argv"][-4:] == ["--label", "a b", "0.1", "True"]
    assert json.loads((run.folder / "report.json").read_text())["nodes"] == 2


def test_a_running_job_can_be_looked_at_and_stopped(run, caller, py_spy):
    run.script("train.py", "import os, time\nprint('ready %s %d' % (os.getenv('RANK'), os.getpid()))\ntime.sleep(600)")
    job = caller(
        """
job = dlaunch.start(["train.py"], nnodes=2, launcher="local")
assert job.status()["pid"] == job.pid
raised(TimeoutError, job.wait, 0)
pids = [int(word) for word in input().split()]
assert [rank["pid"] for rank in job.status()["ranks"]] == pids
assert [attempt["exit_code"] for attempt in job.history()["history"]] == [None]
frames = [group["frames"][0] for group in job.stacks()["groups"]]
assert frames and all("train.py" in frame for frame in frames), frames
job.stop()
assert job.exit_code == 143 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
assert raised(dlaunch.JobFailed, job.wait).report["exit_code"] == 143
""",
        stdin=subprocess.PIPE,
    )
    pids = job.ready(2)
    with job.popen.stdin as answer:
        answer.write(b"%d %d\n" % (pids[0], pids[1]))
    job.finish()


def test_lists_of_commands_and_variables_that_are_meant_for_the_command_line(caller):
    job = caller("""
os.environ.update(DLAUNCH_DETACH="1", DLAUNCH_DRY_RUN="1")
options = dict(setup=["export A=1", "export B=2"], wrap=["env", "C=3, 4"], nproc_per_node=1)
dlaunch.start(["printenv", "A", "B", "C"], **options).wait()
""").finish()
    assert job.out == "1\n2\n3, 4\n"


def test_failures_and_bad_input(caller):
    caller("""
failure = raised(dlaunch.JobFailed, dlaunch.start([sys.executable, "-c", "1 / 0"]).wait)
assert failure.traceback.endswith("ZeroDivisionError: division by zero")
assert raised(dlaunch.JobFailed, dlaunch.start(["absent"]).wait).exit_code == 127
refused = raised(dlaunch.JobFailed, dlaunch.start(["true"], nnodes="many").wait)
assert refused.exit_code == 2 and "--nnodes" in refused.report["reason"]
assert "['train.py', '--lr', '1']" in str(raised(TypeError, dlaunch.start, "train.py --lr 1"))
assert "dlaunch.run calls a function" in str(raised(TypeError, dlaunch.start, print))
raised(FileNotFoundError, dlaunch.start, ["true"], report="absent/report.json")
raised(ValueError, dlaunch.start, ["true", "\\0"])
raised(ValueError, dlaunch.start, ["true"], detach=True)
""").finish()


def test_a_job_outlives_the_thread_that_started_it_and_a_fork_but_not_its_python(run, caller):
    caller("""
jobs = []
thread = threading.Thread(target=lambda: jobs.append(dlaunch.start(["sleep", 600])))
thread.start()
thread.join()
jobs[0].status()
if os.fork() == 0:
    sys.exit()
os.wait()
while (state := jobs[0].status()["state"]) != "running":
    assert jobs[0].exit_code is None, state
""").finish()
    run.await_nothing_left()


def test_stop_with_parent_refuses_any_other_process(run):
    assert "is not dlaunch's parent" in run.run("--stop-with-parent", 2**31 - 1, "true", code=2).err


def test_python_m_becomes_the_executable(run, caller):
    run.script("show.py", "import os, sys, time\nprint(sys.executable)\nprint('ready 0', os.getpid())\ntime.sleep(600)")
    job = run.spawn(sys.executable, "-m", "dlaunch", "show.py")
    assert agent_of(job.ready(1)[0]) == job.pid and sys.executable in job.lines
    job.signal(signal.SIGTERM)
    job.finish(143)
    absent = run.spawn(sys.executable, "-m", "dlaunch", env={"PATH": "/absent"}).finish(1)
    assert "is not in PATH; install dlaunch's wheel" in absent.err


def test_a_job_can_wait_for_gpus_and_be_looked_at_and_stopped_meanwhile(caller):
    script = """
first = dlaunch.start(["sleep", 600])
while first.status()["state"] != "running":
    time.sleep(0.05)
second = dlaunch.start(["true"], wait_for_gpus=True)
assert second.status()["state"] == "waiting"
second.stop(kill=True)
assert second.exit_code == 143
third = dlaunch.start(["true"], wait_for_gpus=True)
assert third.status()["state"] == "waiting"
first.stop()
third.wait()
assert dlaunch.run(rank, wait_for_gpus=True) == [0]
"""
    assert caller(script, env=stand_in_gpus("ok")).finish().err.count("held by") == 2
