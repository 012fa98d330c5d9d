"""--preload: a forked rank is like a started one, and where it could not be, dlaunch says so."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

import pytest

from support.attempts import await_round, let_finish
from support.peers import ALL_REDUCE, assert_all_reduced, missing, stand_in_gpus
from support.processes import PROGRAMS, SHORT_TIMEOUT, await_condition, await_exit, parent_of

LOCAL = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local")
# Notes each process that imports it.
COUNTED = "import os\nwith open('imports', 'a') as file: print(os.getpid(), file=file)\n"


@pytest.fixture(params=["this Python", "Python 3.8"])
def python(request, run):
    oldest = os.environ.get("DLAUNCH_TEST_OLDEST_PYTHON")
    run.env["PYTHON_EXEC"] = sys.executable if request.param == "this Python" else oldest or missing("Python 3.8")


@pytest.fixture
def plain(run):
    run.env["PYTHON_EXEC"] = sys.executable


def importers(run):
    path = run.folder / "imports"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def compare(run, flags, modules, program, **options):
    def facts(*more):
        job = run.start(*flags, "--rdzv-id", "same", *more, *program, stdin=subprocess.PIPE, **options)
        with job.popen.stdin as stdin:
            stdin.write(b"typed")
        assert "--preload" not in job.finish().err
        return sorted(map(json.loads, job.lines), key=lambda rank: rank["environment"]["RANK"])

    started, forked = facts(), facts("--preload", modules)
    assert forked == started and started[0]["input"] == "typed"
    return started


@pytest.mark.parametrize(
    "program", [["sub/look.py", "%{RANK}", "", "é \n"], ["-m", "sub.look", "-x"]], ids=["file", "-m"]
)
def test_a_forked_rank_is_like_a_started_one(run, python, program):
    run.script("sub/__init__.py", "")
    shutil.copy(PROGRAMS / "introspect.py", run.folder / "sub/look.py")
    flags = ["--nnodes", 2, "--launcher", "local", "--gpu-bind", "single"]
    assert len(compare(run, flags, "decimal,json", program, env=stand_in_gpus("ok ok ok ok"), umask=0o027)) == 4


@pytest.mark.parametrize(("ranks", "env"), [(2, {}), (1, {}), (2, {"OMP_NUM_THREADS": 2})])
def test_torchs_thread_count(run, new_torch, ranks, env):
    text = (PROGRAMS / "introspect.py").read_text().replace(', "Threads"', "")  # Pools start again on demand.
    compare(run, ["--nproc-per-node", ranks], "torch", [run.script("look.py", "import torch\n" + text)], env=env)


@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit(42)",
        "sys.exit('why')",
        "raise ValueError('boom')",
        "raise KeyboardInterrupt",
        "os.abort()",
        "def (",
        "pass",
    ],
)
def test_it_ends_as_a_started_one_does(run, python, ending):
    run.script("noisy.py", "import sys\nprint('imported')\nprint('a warning', file=sys.stderr)\n")
    program = f"""
import atexit, noisy, os, sys, threading
atexit.register(print, "at exit")
unflushed = open(1, "w", closefd=False)
unflushed.write("flushed\\n")
def keeps_the_module_in_a_cycle(): pass
threading.Thread(target=lambda: (threading.main_thread().join(), print("joined"))).start()
{ending}
"""
    run.script("ends.py", program)
    started, forked = (run.run(*flags, "ends.py", code=None) for flags in ([], ["--preload", "noisy"]))
    assert forked.code == started.code
    if ending != "def (":  # A started one never gets as far as its imports.
        assert (forked.out, re.sub(r"pid \d+", "", forked.err)) == (started.out, re.sub(r"pid \d+", "", started.err))


def test_one_import_per_node_serves_every_attempt_and_begins_before_the_rendezvous(run, python):
    run.script(
        "counted.py",
        COUNTED + "threads, size = os.environ['OMP_NUM_THREADS'], os.getenv('WORLD_SIZE'); dict(os.environ)",
    )
    run.script("main.py", "import counted\n" + (PROGRAMS / "attempts.py").read_text())
    flags = ["--nproc-per-node", 2, "--max-restarts", 1, "--preload", "counted", "main.py"]
    peers = run.peers(2, *flags, ranks=[0])
    await_condition(lambda: importers(run), "the import")
    peers += run.peers(2, *flags, ranks=[1], port=peers[0].command[peers[0].command.index("--master-port") + 1])
    first = await_round(peers, 4)
    os.kill(first[3].pid, signal.SIGKILL)
    let_finish(await_round(peers, 4, first))
    assert all("--preload" not in peer.finish().err for peer in peers) and len(importers(run)) == 2
    assert run.survivors() == []


def test_seeds_data_loaders_and_an_all_reduce(run, new_torch):
    program = f"""
import random, runpy, numpy, torch

class Squares(torch.utils.data.Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return index * index

if __name__ == "__main__":
    print("random", random.random(), numpy.random.rand(), torch.rand(1, dtype=torch.float64).item())
    for method in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(Squares(), num_workers=1, multiprocessing_context=method)
        assert sum(loader) == 14
    runpy.run_path({str(ALL_REDUCE)!r})
"""
    run.script("loads.py", program)
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # The workers' sockets go there, and have 107 bytes.
        job = run.run("--nproc-per-node", 2, "--preload", "torch,numpy.random", "loads.py", env={"TMPDIR": short})
    assert_all_reduced(2, job)
    assert len({word for line in job.lines if line.startswith("random") for word in line.split()[1:]}) == 6
    assert "--preload" not in job.err and run.survivors() == []


@pytest.mark.parametrize(
    ("module", "why"),
    [
        ("os.environ.get('RANK')", "the imports read RANK, which differs"),
        ("'MASTER_PORT' in os.environ", "the imports read MASTER_PORT"),
        ("os.environb.get(b'DLAUNCH_ATTEMPT')", "the imports read DLAUNCH_ATTEMPT"),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", "left a second thread"),
        # A stand-in for PyTorch; tests/gpu has the real one.
        ("sys.modules['torch.cuda'] = types.SimpleNamespace(is_initialized=lambda: True)", "initialised CUDA"),
        (
            "sys.argv[0] != 'main.py' or 'LOCAL_RANK' in dict(os.environ) or os.abort()",
            "process that imports them died",
        ),
        ("assert 'LOCAL_RANK' in dict(os.environ), 'not here'", "importing awkward failed: AssertionError: not here"),
    ],
)
def test_what_cannot_be_forked_is_started(run, plain, module, why):
    run.script("awkward.py", COUNTED + "import sys, threading, types\n" + module)
    run.script("main.py", "import awkward, os; print(os.environ['RANK'])")
    job = run.run("--nproc-per-node", 2, "--preload", "awkward", "main.py")
    assert job.lines == ["0", "1"] and len(importers(run)) == 3
    assert re.fullmatch(f"dlaunch: --preload is off on .*{why}.*; ranks start in the ordinary way\n", job.err)


def test_an_import_that_reads_arguments_is_forked_only_if_they_are_the_same(run, python):
    run.script("options.py", "import argparse; _, rest = argparse.ArgumentParser().parse_known_args()")
    flags = [
        "--nproc-per-node",
        2,
        "--preload",
        "options",
        run.script("main.py", "import options; print(*options.rest)"),
    ]
    job = run.run(*flags, "%{RANK}")
    assert job.lines == ["0", "1"] and "read sys.argv, which differs between ranks or attempts (in options)" in job.err
    job = run.run(*flags, "same")
    assert (job.lines, job.err) == (["same"] * 2, "")


def test_a_program_that_is_not_python_source(run, plain):
    run.script("app/__main__.py", "print('ran')")
    zipapp.create_archive(run.folder / "app")
    job = run.run("--preload", "json", "--run-path", "app.pyz")
    assert job.out == "ran\n" and "is an archive" in job.err
    assert "'echo' is not a Python file" in run.run("--preload", "torch", "echo").err


def test_ranks_outlive_the_template_and_the_next_are_started(run, plain):
    run.script("counted.py", COUNTED)
    shutil.copy(PROGRAMS / "attempts.py", run.folder)
    job = run.start("--nproc-per-node", 2, "--max-restarts", 1, "--preload", "counted", "attempts.py")
    first = await_round([job], 2)
    os.kill(importers(run)[0], signal.SIGKILL)
    job.wait_for("--preload is off")
    os.kill(first[0].pid, signal.SIGALRM)
    let_finish(await_round([job], 2, first))
    assert "rank 0 on" in job.finish().err


@pytest.mark.parametrize("killed", ["agent", "keeper", "both"])
def test_nothing_is_left_behind(run, plain, killed):
    job = run.start("--nproc-per-node", 2, "--preload", "json", PROGRAMS / "attempts.py")
    keeper = parent_of(await_round([job], 2)[0].pid)
    if killed == "both":
        job.signal(signal.SIGSTOP)
    for pid in {"agent": [job.pid], "keeper": [keeper], "both": [keeper, job.pid]}[killed]:
        os.kill(pid, signal.SIGKILL)
    await_exit(*run.survivors())
    assert killed == "both" or list(Path(run.scratch).iterdir()) == []


def test_an_import_that_never_ends_is_not_waited_for_in_silence(run, plain):
    run.script("stuck.py", "import time; time.sleep(600)")
    run.script("main.py", "print('ran')")
    job = run.start(*LOCAL, "--preload", "stuck", "--stall-warning", "200ms", "main.py")
    job.wait_for("--preload is still importing", 2)
    job.signal(signal.SIGTERM)
    assert job.finish(143).out == "" and run.survivors() == []
    job = run.run("--preload", "stuck", "--join-timeout", SHORT_TIMEOUT, "main.py")
    assert job.out == "ran\n" and "took longer than --join-timeout" in job.err
