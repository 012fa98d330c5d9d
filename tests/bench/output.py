"""How fast 32 ranks can log, beside mpiexec. Every run's output is checked. Prints Markdown."""

import collections
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

DLAUNCH = str(Path(__file__).resolve().parents[2] / "build/bin/dlaunch")
RANKS, LINES, TURNS = 32, 100_000, 7
LINE = b"x" * 99 + b"\n"


def measure(command: list[str], folder: Path) -> tuple[float, int]:
    """MB/s, and how many lines did not arrive whole."""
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
    return RANKS * LINES * len(LINE) / seconds / 1e6, RANKS * LINES - whole


def main() -> None:
    one_node = [DLAUNCH, "--nproc-per-node", str(RANKS)]
    commands = {
        "MPICH": ["mpiexec.mpich", "-n", str(RANKS)],
        "dlaunch": one_node,
        "dlaunch `--label`": [*one_node, "--label"],
        "dlaunch, a file per rank": [*one_node, "--log-dir", "logs", "--redirects", "1"],
        "dlaunch, 4 agents over TLS": [DLAUNCH, "--launcher", "local", "--nnodes", "4", "--nproc-per-node", "8"],
    }
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lines").write_bytes(LINE * LINES)
        for _ in range(TURNS):
            for title, command in commands.items():
                results[title].append(measure(command, folder))

    peer = statistics.median(speed for speed, _ in results["MPICH"])
    print("| Launcher | Median, MB/s | Quartiles | Ratio | Most lines broken |\n|---|---|---|---|---|")
    for title, runs in results.items():
        low, median, high = statistics.quantiles(speed for speed, _ in runs)
        print(f"| {title} | {median:.0f} | {low:.0f} to {high:.0f} | {median / peer:.2f} | {max(n for _, n in runs)} |")


if __name__ == "__main__":
    main()
