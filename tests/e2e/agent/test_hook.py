"""The hook in Python ranks gives stacks, and never harms."""

import json
import signal
import sys

import pytest

from support.peers import only_programs, provided
from support.processes import DLAUNCH, await_condition, free_port, stat_fields

SURROUNDINGS = """
import os, sys
modules = sorted(sys.modules)
import json
hidden = getattr(sys.modules.get("sitecustomize"), "__file__", None)
threads = len(os.listdir("/proc/self/task"))
print(json.dumps({"path": sys.path, "hidden": hidden, "threads": threads, "modules": modules}))
"""


@pytest.fixture(params=["this", "oldest"])
def python(request):
    return sys.executable if request.param == "this" else provided("DLAUNCH_TEST_OLDEST_PYTHON")


def stacks(run, job):
    return run.ctl("stacks", job.pid).out


@pytest.mark.parametrize("own", [None, "print('mine')", "import no_such_module"])
def test_a_program_finds_python_as_it_would_without_the_hook(run, python, own):
    env = {"PYTHONPATH": run.script("lib/sitecustomize.py", own).parent} if own else {}
    watched, unwatched = (run.run("--watch", mode, python, "-c", SURROUNDINGS, env=env) for mode in ("auto", "off"))
    with_hook, without = (json.loads(job.out.splitlines()[-1]) for job in (watched, unwatched))
    added = set(with_hook.pop("modules")) - set(without.pop("modules"))
    assert "_dlaunch_hook" in added and added - {"_dlaunch_hook"} <= set(sys.builtin_module_names)
    assert (with_hook, watched.out.count("mine"), watched.messages) == (
        without,
        own == "print('mine')",
        unwatched.messages,
    )


@pytest.mark.parametrize("value", ["src:$PYTHONPATH", "$PYTHONPATH:src"])
@pytest.mark.parametrize("before", [None, "/lib"])
def test_a_script_that_adds_to_pythonpath_gets_the_same_path(run, value, before):
    line = f"PYTHONPATH={value} {sys.executable} {run.script('tools/show.py', 'import sys; print(sys.path)')}"
    assert (
        len({run.run("--watch", mode, "sh", "-c", line, env={"PYTHONPATH": before}).out for mode in ("auto", "off")})
        == 1
    )


def test_the_thread_is_a_real_one_and_leaves_warnings_and_plain_forks_alone(run, new_torch):
    """PyTorch is an empty stand-in here, and so is gevent's patch."""
    run.script("torch.py", "")
    program = """
import _thread, os, re, threading, warnings
start = _thread.start_new_thread
_thread.start_new_thread = lambda *_: print("patched")
import torch
_thread.start_new_thread = start
def fork():
    if os.fork() == 0: return  # The child's only thread ends, and so does the child.
    os.wait()
for _ in range(2):
    warnings.warn("shown once")
    os.fork() or os._exit(0)
    os.wait()
print("alone so far", file=__import__("sys").stderr)
thread = threading.Thread(target=fork)
thread.start()
thread.join()
"""
    job = run.run(run.script("forks.py", program))
    before, _, after = job.messages.partition("alone so far")
    assert job.out == "" and before.count("UserWarning") == 1
    assert "multi-threaded" not in before and "multi-threaded" in after


def test_watch_off_leaves_the_variables_alone_also_inside_a_watched_job(run):
    show = ("sh", "-c", "echo ${PYTHONPATH-unset}")
    assert run.run("--watch", "off", *show).out == "unset\n"
    assert run.run(DLAUNCH, "--watch", "off", *show, env={"PYTHONPATH": "/mine"}).out == "/mine\n"
    assert run.run(*show, env={"PYTHONPATH": "/mine"}).out.endswith("hook:/mine\n")


@pytest.mark.parametrize("damage", ["rm -r $PYTHONPATH", "echo 'def' >$PYTHONPATH/_dlaunch_hook.py"])
def test_a_damaged_hook_fails_open(run, damage):
    job = run.run("sh", "-c", f"{damage}; {sys.executable} -c 'print(1)'")
    assert (job.out, job.messages) == ("1\n", "")


def test_stacks_need_neither_py_spy_nor_the_gil_and_survive_a_wrapper_and_a_fork(run, python):
    program = """
import os, time
def read_batch():
    print("ready", flush=True)
    sum(range(10**15))
if os.fork() == 0:
    os._exit(0)
os.wait()
read_batch()
"""
    env = only_programs(run, "sh")
    job = run.start("sh", "-c", f"{python} {run.script('busy.py', program)}; true", env=env)
    job.wait_for("ready")
    assert "read_batch (busy.py:" in stacks(run, job)
    assert job.running() and job.messages == ""


def test_a_stack_is_never_written_to_a_file_of_the_programs(run):
    program = """
import os, time
os.closerange(3, 100)
files = [open(f"checkpoint-{number}", "w") for number in range(5)]
for file in files:
    print("weights", file=file, flush=True)
if os.fork() == 0:
    os._exit(sum(os.write(file.fileno(), b"child") for file in files) != 25)
print("ready", os.wait()[1], flush=True)
time.sleep(600)
"""
    job = run.start(sys.executable, "-c", program, env=only_programs(run))
    job.wait_for("ready 0")
    stacks(run, job)
    assert {path.read_text() for path in run.folder.glob("checkpoint-*")} == {"weights\nchild"}


def test_a_look_does_not_end_a_pause(run):
    program = "import os, signal; print('ready 0', os.getpid(), flush=True); signal.pause(); print('woken')"
    job = run.start(sys.executable, "-c", program, env=only_programs(run))
    rank = job.ready(1)[0]
    await_condition(lambda: stat_fields(rank)[0] == "S", "the pause")
    stacks(run, job)
    job.signal(signal.SIGTERM)
    assert "woken" not in job.finish(143).out


def test_a_look_does_not_interrupt_pytorchs_calls_to_a_store(run, torch):
    # It takes an interrupted pause between two tries for a failure.
    program = f"import torch.distributed as dist; print('ready', flush=True); dist.TCPStore('127.0.0.1', {free_port()})"
    job = run.start(torch, "-c", program)
    job.wait_for("ready")
    for _ in range(3):
        assert "<module> (<string>:1)" in stacks(run, job)
    assert job.running()


@pytest.mark.parametrize("flags", [(), ("--preload", "torch")], ids=["started", "forked"])
def test_the_hooks_thread_takes_no_signal_and_disturbs_no_fork(run, new_torch, flags):
    program = """
import os, signal, subprocess, sys, torch, torch.distributed as dist
def threads(): return [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
while "dlaunch-watch\\n" not in threads(): pass
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
os.kill(os.getpid(), signal.SIGUSR2)
signal.sigwait([signal.SIGUSR2])
if os.fork() == 0: sys.exit()
assert os.wait()[1] == 0
subprocess.run(["true"], check=True, preexec_fn=lambda: len(threads()) == 1 or os._exit(1))
dist.init_process_group("gloo")
dist.barrier()
print("done")
dist.destroy_process_group()
"""
    job = run.run(*flags, run.script("forks.py", program), env={"OMP_NUM_THREADS": 1})
    assert (job.out, job.messages) == ("done\n", "")


def test_the_hook_is_back_after_its_folder_was_removed(run):
    script = f'[ $DLAUNCH_ATTEMPT = 0 ] && rm -r $(dirname $PYTHONPATH) && exit 1; {sys.executable} -c "$0"'
    job = run.run("--max-restarts", 1, "sh", "-c", script, "import sys; print('_dlaunch_hook' in sys.modules)")
    assert job.out == "True\n"
    run.await_nothing_left()
