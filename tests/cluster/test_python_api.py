"""The Python API over real sshd, on hosts that have Python, but neither dlaunch, nor cloudpickle, nor the code."""

import shutil
import signal

import pytest

from support.cluster import NODE_HOME, RESEARCHER
from support.packages import SYSTEM_PYTHON, call, copy_api, given, pip_install

PRELUDE = """
import importlib.machinery, os, socket, sys, time
import dlaunch
HOSTS = dict(hosts=["node01:2", "node02"])
"""


@pytest.fixture
def caller(run, rented):
    """Starts a script on login, as the ordinary user. The package is this tree's, unless `python` has one."""
    project = rented.home / "project"
    project.mkdir()
    (project / "model.py").write_text("SCALE = 7\n")
    shutil.chown(project, RESEARCHER)

    def start(text, python=None):
        (project / "caller.py").write_text(PRELUDE + text)
        variables = ["PATH=/usr/bin:/bin"]
        if not python:
            variables = [f"PYTHONPATH={copy_api(rented.folder / 'api')}", f"PATH={rented.folder}/bin:/usr/bin:/bin"]
        words = ["env", "-C", project, *variables, python or SYSTEM_PYTHON, "caller.py"]
        return run.spawn(*rented.as_researcher("login"), *words)

    return start


def test_a_function_needs_nothing_of_ours_on_the_hosts(caller, rented):
    job = caller(f"""
def work(data):
    found = [name for name in ("dlaunch", "cloudpickle", "model") if importlib.machinery.PathFinder.find_spec(name)]
    return socket.gethostname(), os.getcwd(), found, data[::-1]

data = os.urandom(5 << 20)
results = dlaunch.run(work, data, **HOSTS)
assert results == [(host, "{NODE_HOME}", [], data[::-1]) for host in ("node01", "node01", "node02")]

def fail():
    assert socket.gethostname() == "node01", "on the wrong host"

try:
    dlaunch.run(fail, chdir="~", **HOSTS)
except dlaunch.JobFailed as failure:
    print(failure.report["cause"]["host"], failure.traceback)
""").finish()
    assert job.out.startswith("node02 Traceback") and 'assert socket.gethostname() == "node01"' in job.out
    assert job.err.count("so ranks run in the home folder") == 1
    rented.await_no_agents()


def test_import_folders_follow_the_code_wherever_the_ranks_run(caller, rented):
    caller("""
import model
os.mkdir("runs")
open("runs/notes", "w").close()
assert dlaunch.run(lambda: model.SCALE, sync=".", chdir="runs", hosts="node01") == [7]
assert dlaunch.run(lambda: os.path.samefile(os.path.dirname(__file__), "."), sync=".", hosts="node01") == [True]
os.chdir("runs")
assert dlaunch.run(lambda: model.SCALE, sync="..", hosts="node01") == [7]
""").finish()


def test_the_wheel_sends_itself_and_the_code(run, caller, rented):
    call(*pip_install(rented.home / "env"), given("WHEEL"))
    (rented.home / "project/train.py").write_text("import model, sys\nprint(f'{model.SCALE} {sys.executable}')\n")
    job = caller(
        """
import model
assert dlaunch.run(lambda: model.SCALE, sync=".", **HOSTS) == [7, 7, 7]
assert dlaunch.start(["train.py"], sync=".", **HOSTS).wait()["nodes"] == 2

with dlaunch.start(["sleep", 600], sync=".", **HOSTS) as job:
    while len(ranks := [rank for rank in job.status()["ranks"] if rank["pid"]]) < 3:
        assert job.exit_code is None
    assert [rank["host"] for rank in ranks] == ["node01", "node01", "node02"]
    assert sorted(rank for group in job.stacks()["groups"] for rank in group["ranks"]) == [0, 1, 2]
assert job.exit_code == 143
""",
        python=rented.home / "env/bin/python",
    ).finish()
    assert len(job.lines) == 3 and all(line.startswith("7 /usr/bin/python") for line in job.lines)
    rented.await_no_agents()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_the_end_of_the_caller_leaves_nothing_on_the_hosts(run, caller, rented, number):
    job = caller('dlaunch.run(lambda: os.write(1, b"waiting\\n") and time.sleep(600), **HOSTS)')
    job.wait_for("^waiting$", 3)
    job.signal(number)
    job.finish(-number)
    rented.await_no_agents()
    run.await_nothing_left()
    assert [list(rented.tmp_on(host).glob("dlaunch-*")) for host in ("node01", "node02")] == [[], []]
