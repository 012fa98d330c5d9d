"""What watching costs a step and a rank's start, and the daemon's time for a verdict on 10,000 ranks."""

import os
import subprocess
import time
from pathlib import Path

from programs import BIN, DLAUNCH, PYTHON, TRAINING, cpu_seconds
from results import Comparison

STEP_TURNS, STEP_SECONDS, RANKS = 5, 30, 2
VERDICT_TURNS = 5
AUTO, OFF = "--watch auto", "--watch off"


def in_turn(turn: int) -> list[str]:
    """Neither is always the first."""
    return [AUTO, OFF] if turn % 2 else [OFF, AUTO]


def hook_seconds(pid: int) -> float:
    """The processor time of the hook's thread."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        if (task / "comm").read_text().strip() == "dlaunch-watch":
            return int((task / "schedstat").read_text().split()[0]) / 1e9
    return 0


def train(watch: str) -> tuple[float, list[float], float]:
    """A step's seconds, and the shares of a core that each rank's hook and dlaunch itself took meanwhile."""
    options = [*watch.split(), f"--nproc-per-node={RANKS}", "--gpu-bind=none", "--env=OMP_NUM_THREADS=1", "-q"]
    command = [DLAUNCH, *options, str(TRAINING / "timed_steps.py"), str(STEP_SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "PYTHON_EXEC": PYTHON}) as job:
        assert job.stdout
        try:
            pids = [int(job.stdout.readline()) for _ in range(RANKS)]
            before, began = [*map(hook_seconds, pids), cpu_seconds(job.pid)], time.perf_counter()
            step = max(float(job.stdout.readline()) for _ in range(RANKS))
            after, length = [*map(hook_seconds, pids), cpu_seconds(job.pid)], time.perf_counter() - began
        finally:
            job.terminate()
    *hooks, own = ((late - early) / length for early, late in zip(before, after, strict=True))
    if all(hooks) != (watch == AUTO):
        raise SystemExit(f"with {watch}, the ranks' hooks took {hooks} of a core")
    return step, hooks, own


def compare_steps() -> list[Comparison]:
    steps = Comparison(f"A DDP step of {RANKS} ranks", "ms", OFF, {AUTO: [], OFF: []})
    cpu = Comparison("CPU during those steps", "% of a core")
    for turn in range(STEP_TURNS):
        for watch in in_turn(turn):
            step, hooks, own = train(watch)
            steps.add(watch, 1000 * step)
            if watch == AUTO:
                cpu.add("the hook's thread in a rank", *(100 * share for share in hooks))
                cpu.add("the agent with its daemon", 100 * own)
    return [steps, cpu]


def compare_starts(title: str, code: str, turns: int) -> Comparison:
    comparison = Comparison(title, "ms", None, {AUTO: [], OFF: []})
    for turn in range(turns):
        for watch in in_turn(turn):
            began = time.perf_counter()
            subprocess.run([DLAUNCH, *watch.split(), "--no-python", PYTHON, "-c", code], check=True)
            comparison.add(watch, 1000 * (time.perf_counter() - began))
        comparison.add("their difference", comparison.samples[AUTO][-1] - comparison.samples[OFF][-1])
    return comparison


def time_verdicts() -> list[Comparison]:
    last = Comparison("A verdict over 10,000 ranks", "ms")
    whole = Comparison("With the looks that led to it", "ms")
    for _ in range(VERDICT_TURNS):
        for verdict in ("missing", "astray", "slow"):
            figures = subprocess.check_output([BIN / "for-tests/verdict-time", verdict, "1250"]).split()
            for comparison, seconds in zip((last, whole), figures, strict=True):
                comparison.add(verdict, 1000 * float(seconds))
    return [last, whole]


def measure() -> list[Comparison]:
    return [
        *compare_steps(),
        compare_starts("A job of one bare Python", "pass", 200),
        compare_starts("A job that imports PyTorch", "import torch", 30),
        *time_verdicts(),
    ]
