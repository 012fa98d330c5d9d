"""--preload auto shares what the program imports from installed packages, as far as that is safe."""

import re
import sys

import pytest

from support.peers import ALL_REDUCE, assert_all_reduced, assert_trained, provided, require_modules
from support.processes import PROGRAMS

AUTO = ("--nproc-per-node", 2, "--preload", "auto")
COUNTED = """import os, sys, threading, types
_ = os.write(os.open("imports", os.O_WRONLY | os.O_APPEND | os.O_CREAT), __name__.encode() + b" ")
"""


@pytest.fixture(params=["this Python", "Python 3.8"])
def install(request, run):
    """Writes a module of a stand-in for an installed package. Each notes when it is imported."""
    run.env["PYTHON_EXEC"] = (
        sys.executable if request.param == "this Python" else provided("DLAUNCH_TEST_OLDEST_PYTHON")
    )
    run.env["PYTHONPATH"] = run.folder / "site-packages"
    return lambda path, text="": run.script(f"site-packages/{path}", COUNTED + text)


def times_imported(run, *names):
    imports = (run.folder / "imports").read_text().split()
    return [imports.count(name) for name in names]


@pytest.mark.parametrize("program", [["main.py"], ["-m", "project"]], ids=["file", "-m"])
def test_it_follows_the_projects_modules_and_shares_only_what_they_import(run, install, program):
    for name in ("first", "second", "third", "unused"):
        install(f"{name}.py")
    install("lazy/heavy.py", "Model = 1")
    install(
        "lazy/__init__.py",
        "import importlib\ndef __getattr__(name): return importlib.import_module('.heavy', 'lazy').Model",
    )
    run.script("project/__init__.py", COUNTED + "import second\nlog = dict(name=__name__)")
    run.script("project/model.py", "from . import data\nif __name__ == '__main__': print('no')\nfrom lazy import Model")
    run.script("project/data.py", "def later(): import unused\nimport third")
    text = '"""Trains."""\nimport first as one, os\nfrom project import model\nprint(os.environ["RANK"])'
    run.script("main.py", text)
    run.script("project/__main__.py", text)
    job = run.run(*AUTO, *program)
    assert (job.lines, job.messages) == (["0", "1"], "")
    assert times_imported(run, "first", "second", "third", "lazy.heavy", "project", "unused") == [1, 1, 1, 1, 2, 0]


@pytest.mark.parametrize(
    "setting", ["os.environ['MODE'] = 'fast'", "os.environ.update(MODE='fast')", "import settings"]
)
def test_what_comes_after_a_setting_is_left_to_the_ranks(run, install, setting):
    install("before.py")
    install("after.py", "mode = os.environ.get('MODE')")
    run.script("settings.py", "import os\nif True: os.environ['MODE'] = 'fast'")
    run.script("main.py", f"import os, before\n{setting}\nimport after\nprint(after.mode)")
    job = run.run(*AUTO, "main.py")
    assert (job.lines, job.messages, times_imported(run, "before", "after")) == (["fast"] * 2, "", [1, 2])


@pytest.mark.parametrize(
    ("deed", "fault"),
    [
        ("os.environ.get('RANK')", "reads RANK"),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", "starts a thread"),
        # A stand-in for PyTorch.
        ("sys.modules['torch.cuda'] = types.SimpleNamespace(is_initialized=lambda: True)", "initialises CUDA"),
    ],
)
def test_a_module_at_fault_is_left_out_with_all_that_need_it(run, install, deed, fault):
    for name in ("base", "later"):
        install(f"{name}.py")
    install("awkward/inner.py", f"import base\n{deed}")
    install("awkward/__init__.py", "from . import inner")
    install("user.py", "import awkward, later")
    run.script("main.py", "import awkward, user, os\nprint(os.environ['RANK'])")
    job = run.run(*AUTO, "main.py")
    assert job.lines == ["0", "1"]
    assert re.fullmatch(
        rf"dlaunch: --preload auto on \S+ leaves to each rank what needs awkward.inner, which {fault}\n", job.messages
    )
    # Each is imported in the trial; and then once more by the template, or by each rank.
    assert times_imported(run, "base", "later", "awkward", "user") == [2, 2, 3, 3]


@pytest.mark.parametrize("text", ["import absent", "import broken", "def ("])
def test_a_program_that_cannot_start_fails_as_it_would_have(run, install, text):
    install("broken.py", "raise ValueError('boom')")
    run.script("main.py", text)
    started, forked = (run.report(*flags, "main.py", code=1).json["cause"] for flags in ([], ["--preload", "auto"]))
    assert forked["exception"] == started["exception"]


def test_pytorch(run, new_torch):
    job = run.run(*AUTO, ALL_REDUCE)
    assert_all_reduced(2, job)
    assert "--preload" not in job.err


def test_lightning_reads_its_rank_and_pytorch_is_still_shared(run, new_torch):
    require_modules(new_torch, "lightning")
    job = run.run(*AUTO, PROGRAMS / "with_lightning.py")
    assert_trained(2, job.out)
    assert (
        re.search(r"leaves to each rank what needs \S+, which reads \w*RANK", job.err)
        and "--preload is off" not in job.err
    )


@pytest.mark.full
def test_hugging_faces_trainer(run, new_torch):
    job = run.run(*AUTO, PROGRAMS / "with_trainer.py", env={"PYTHON_EXEC": provided("DLAUNCH_TEST_TRANSFORMERS")})
    assert_trained(2, job.out)
    assert "--preload is off" not in job.err
