"""How fast 32 ranks can log, beside mpiexec. Every run's output is checked."""

import collections
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from programs import DLAUNCH, RELEASE
from results import Comparison

RANKS, LINES, TURNS = 32, 100_000, 7
LINE = b"x" * 99 + b"\n"


def log(command: list[str], folder: Path) -> tuple[float, int]:
    """Seconds, and how many lines did not arrive whole."""
    (folder / "logs").mkdir()
    with (folder / "logs/stdout.log").open("wb") as console:
        start = time.perf_counter()
        subprocess.run([*command, "cat", "lines"], stdin=subprocess.DEVNULL, stdout=console, cwd=folder, check=True)
        seconds = time.perf_counter() - start
    lines: collections.Counter[bytes] = collections.Counter()
    for path in folder.glob("logs/**/stdout.log"):
        with path.open("rb") as file:
            lines.update(file)
    shutil.rmtree(folder / "logs")
    if sum(line.count(b"x") * count for line, count in lines.items()) != RANKS * LINES * 99:
        raise SystemExit(f"{command[0]} lost output")
    whole = sum(count for line, count in lines.items() if line.rpartition(b"] ")[2] == LINE)
    return seconds, RANKS * LINES - whole


def measure() -> list[Comparison]:
    one_node = [DLAUNCH, "--nproc-per-node", str(RANKS)]
    commands = {
        "dlaunch": one_node,
        "MPICH": ["mpiexec.mpich", "-n", str(RANKS)],
        "dlaunch `--label`": [*one_node, "--label"],
        "dlaunch, a file per rank": [*one_node, "--log-dir", "logs", "--redirects", "1"],
        "dlaunch, 4 agents over TLS": [DLAUNCH, "--launcher", "local", "--nnodes", "4", "--nproc-per-node", "8"],
    }
    if RELEASE:
        commands["the release"] = [f"{RELEASE}/dlaunch", *one_node[1:]]
    comparison = Comparison(f"{RANKS} ranks log {RANKS * LINES * len(LINE) // 10**6} MB", "ms", "MPICH")
    most_broken = dict.fromkeys(commands, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lines").write_bytes(LINE * LINES)
        for _ in range(TURNS):
            for title, command in commands.items():
                seconds, broken = log(command, folder)
                comparison.add(title, 1000 * seconds)
                most_broken[title] = max(most_broken[title], broken)
    breakers = [f"{title} up to {count:,}" for title, count in most_broken.items() if count]
    comparison.note = f"Lines that did not arrive whole: {', '.join(breakers) or 'none'}."
    return [comparison]
