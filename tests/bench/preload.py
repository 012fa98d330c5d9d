"""Whole runs of small real programs under --preload auto, from the command to its exit, beside torchrun."""

import os
import subprocess
import tempfile
import time

from programs import DLAUNCH, PYTHON, ROOT, TORCHRUN
from results import Comparison

TURNS = 3


def time_run(command: list[str], python: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        result = subprocess.run(command, env={**os.environ, "PYTHON_EXEC": python}, cwd=folder, capture_output=True)
        if result.returncode != 0:
            raise SystemExit(f"{command}: {result.stderr.decode()}")
        return time.perf_counter() - began


def measure() -> list[Comparison]:
    programs = {
        "PyTorch": ("all_reduce.py", PYTHON),
        "Lightning": ("with_lightning.py", PYTHON),
        "Hugging Face's Trainer": ("with_trainer.py", os.environ["DLAUNCH_TEST_TRANSFORMERS"]),
    }
    comparisons = []
    for name, (program, python) in programs.items():
        comparison = Comparison(f"8 ranks of {name}, to their exit", "s", "torchrun")
        eight = ["--standalone", "--nproc-per-node=8", str(ROOT / "tests/programs" / program)]
        for _ in range(TURNS):
            comparison.add("dlaunch", time_run([DLAUNCH, "--preload=auto", *eight], python))
            comparison.add("torchrun", time_run([TORCHRUN, *eight], python))
        comparisons.append(comparison)
    return comparisons
