"""dlaunch.run, on one node and through a launcher's agents."""

import os
import signal
import sys
from pathlib import Path

import pytest

from support.packages import given, need_root
from support.processes import PROGRAMS, agent_of, is_alive, parent_of

both_ways = pytest.mark.parametrize("nodes", ["dict(nproc_per_node=4)", "TWO_NODES"], ids=["alone", "fan-out"])


@both_ways
def test_results_come_in_rank_order_with_the_callers_own_classes(run, caller, nodes):
    run.script("project/beside.py", "FACTOR = 10")
    job = caller(f"""
import beside, pickle
unit = "first"

class Score:
    def unit(self):
        return unit

def work(base):
    print("hello from %d" % rank())
    score = Score()
    score.value = base + rank() * beside.FACTOR
    os.environ["RANK"] = "0"
    return pickle.loads(pickle.dumps(score))

scores = dlaunch.run(work, 5, **{nodes})
assert [score.value for score in scores] == [5, 15, 25, 35] and type(scores[0]) is Score
unit = "second"
assert scores[0].unit() == "second"
""").finish()
    assert job.lines == [f"hello from {rank}" for rank in range(4)] and job.messages == ""
    run.await_nothing_left()


@both_ways
def test_large_arguments_and_results_pass_whatever_happens_to_the_output(run, caller, nodes):
    caller(f"""
from dlaunch._rank import PIECE_BYTES
data = os.urandom(20 * PIECE_BYTES + 1)
results = dlaunch.run(lambda data: print("text") or data[rank():], data, redirects=3, log_dir="logs", **{nodes})
assert results == [data[rank:] for rank in range(4)]
""").finish()
    assert [log.read_text() for log in run.folder.glob("logs/*/*/*/stdout.log")] == ["text\n"] * 4


def test_tensors_come_back_on_the_cpu(caller, new_torch):
    caller(
        """
import torch, torch.distributed as dist

def train(weights):
    dist.init_process_group("gloo")
    dist.all_reduce(weights)
    dist.destroy_process_group()
    # A stand-in for a GPU: storages are saved as if they were on one.
    torch.serialization.register_package(0, lambda storage: "cuda:7", lambda storage, place: None)
    return weights, weights.numpy().T

for tensor, array in dlaunch.run(train, torch.ones(1000, 1000), nnodes=2, launcher="local", preload="torch"):
    assert tensor.equal(torch.full((1000, 1000), 2.0)) and array.sum() == 2e6
""",
        python=new_torch,
    ).finish()


@both_ways
def test_a_failure_has_the_report_and_the_culprits_whole_traceback(run, caller, nodes):
    job = caller(f"""
import pickle

def work():
    if rank() != 2:
        time.sleep(600)
    raise ValueError("x" * 9000)

failure = raised(dlaunch.JobFailed, dlaunch.run, work, **{nodes})
assert failure.exit_code == 1 and failure.report["cause"]["rank"] == 2 and failure.report["world_size"] == 4
assert failure.traceback.endswith("ValueError: " + "x" * 9000 + "\\n") and "<dlaunch.run>" not in failure.traceback
assert str(failure).startswith("rank 2 on ") and 'raise ValueError("x" * 9000)' in str(failure)
assert str(pickle.loads(pickle.dumps(failure))) == str(failure)
""").finish()
    assert "dlaunch: rank 2 on" in job.err
    run.await_nothing_left()


def test_a_rank_that_dies_or_exits_has_no_result(caller):
    caller("""
failure = raised(dlaunch.JobFailed, dlaunch.run, lambda: os.kill(os.getpid(), signal.SIGKILL))
assert failure.exit_code == 137 and failure.report["cause"]["signal"] == "SIGKILL" and failure.traceback is None
failure = raised(dlaunch.JobFailed, dlaunch.run, lambda: rank() and sys.exit(), nproc_per_node=2)
assert "rank 1 exited 0 before its function had returned" in str(failure)
""").finish()


@both_ways
@pytest.mark.parametrize("preload", [None, "json"])
def test_after_a_restart_the_results_are_the_last_attempts(caller, nodes, preload):
    job = caller(f"""
def work():
    attempt = int(os.environ["DLAUNCH_ATTEMPT"])
    if attempt == 0:
        import atexit
        if rank() == 0:
            atexit.register(os._exit, 3)  # After its result has been sent.
    return attempt, rank()

assert dlaunch.run(work, max_restarts=1, preload={preload!r}, **{nodes}) == [(1, rank) for rank in range(4)]
""").finish()
    assert "preload" not in job.messages


def test_what_cannot_travel_is_named(run, caller):
    run.script("project/only_here.py", "def work(): pass")
    run.script("there/only_there.py", "class Thing: pass")
    caller("""
import only_here, pickle
lock = threading.Lock()
assert "argument 2, a lock" in str(raised(pickle.PicklingError, dlaunch.run, print, 1, lock))
assert "a global or enclosed variable" in str(raised(pickle.PicklingError, dlaunch.run, lambda: lock))
assert "result, a lock, cannot be pickled" in str(raised(dlaunch.JobFailed, dlaunch.run, lambda: threading.Lock()))

os.remove(only_here.__file__)
assert "'only_here'; install it there" in str(raised(dlaunch.JobFailed, dlaunch.run, only_here.work))

def make_thing():
    sys.path.append("there")
    import only_there
    return only_there.Thing()
assert "the result of rank 0: No module" in str(raised(pickle.UnpicklingError, dlaunch.run, make_thing))
assert "dlaunch.start runs programs" in str(raised(TypeError, dlaunch.run, "train.py"))
""").finish()


def test_options_that_cannot_work_are_refused(caller):
    caller("""
def refusal(**options):
    return str(raised(dlaunch.JobFailed, dlaunch.run, rank, **options))

assert "did you mean --nproc-per-node?" in refusal(nprocs_per_node=2)
assert "must start every node itself" in refusal(nnodes=2, node_rank=0, master_addr="127.0.0.1")
assert "leave out --module" in refusal(module=True)
assert "no rank was started" in refusal(dry_run=True)
""").finish()


def test_the_oldest_python_works_and_two_versions_are_told_apart(caller):
    oldest = given("OLDEST_PYTHON")
    caller(
        f"""
assert dlaunch.run(lambda: sys.version_info[:2], **TWO_NODES) == [(3, 8)] * 4
failure = raised(dlaunch.JobFailed, dlaunch.run, rank, env=dict(PYTHON_EXEC={sys.executable!r}))
assert "called from Python 3.8, but {sys.executable} on " in str(failure) and "PYTHON_EXEC" in str(failure)
""",
        python=oldest,
    ).finish()


@both_ways
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_the_end_of_the_caller_ends_the_job(run, caller, nodes, number):
    job = caller(f"dlaunch.run(linger, **{nodes})")
    ranks = job.ready(4).values()
    os.killpg(job.pid, number)
    job.finish(-number)
    if number == signal.SIGINT:
        assert job.err.endswith("KeyboardInterrupt\n") and not any(map(is_alive, ranks))
    run.await_nothing_left()
    assert list(run.scratch.iterdir()) == []


def test_a_second_ctrl_c_skips_the_grace_period(run, caller):
    job = caller("""
def stubborn():
    signal.signal(signal.SIGTERM, lambda *_: print("got TERM"))
    linger()

dlaunch.run(stubborn, shutdown_timeout="1h")
""")
    rank = job.ready(1)[0]
    job.signal(signal.SIGINT)
    job.wait_for("got TERM")
    job.signal(signal.SIGINT)
    job.finish(-signal.SIGINT)
    assert not is_alive(rank)
    run.await_nothing_left()


def test_another_user_is_served_by_neither_the_caller_nor_an_agent(run, caller):
    need_root("to be another user")
    job = caller('dlaunch.run(linger, nnodes=1, launcher="local")')
    rank = job.ready(1)[0]
    launcher = parent_of(agent_of(rank))
    fetch = """
import os, socket, struct, sys
os.seteuid(int(sys.argv[2]))
connection = socket.socket(socket.AF_UNIX)
connection.connect("\\0" + sys.argv[1])
try:
    connection.sendall(struct.pack("<IIBIIQ", 21, 17, 1, 0, 0, 0))
    print("served" if connection.recv(1) else "refused")
except ConnectionError:
    print("refused")
"""
    for process in (rank, launcher):
        name = Path(f"/proc/{process}/cmdline").read_text().split("\0")[-2]
        answers = [run.spawn(sys.executable, "-c", fetch, name, user).finish().out for user in (0, 65534)]
        assert answers == ["served\n", "refused\n"]


@pytest.mark.heavy
def test_a_notebook_runs_its_functions_shows_the_ranks_output_and_can_interrupt(run, caller):
    notebook = run.spawn(given("NOTEBOOK_PYTHON"), PROGRAMS / "notebook.py", env={"HOME": run.folder})
    notebook.finish()
    run.await_nothing_left()


def test_a_wrapper_that_drops_the_variables_is_named(caller):
    caller("""
failure = raised(dlaunch.JobFailed, lambda: dlaunch.run(rank, wrap="env -u DLAUNCH_CALL_CODE"))
assert "its wrapper has dropped them" in str(failure)
""").finish()
