"""Start and restart beside torchrun, with the same command lines. Prints Markdown."""

import contextlib
import os
import select
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

DLAUNCH = str(Path(__file__).resolve().parents[2] / "build/bin/dlaunch")
PYTHON = os.environ["DLAUNCH_TEST_PYTHON"]
TORCHRUN = str(Path(PYTHON).with_name("torchrun"))
TURNS = 7
PATIENCE = 60
TRIVIAL = "echo up $$; exec sleep 600"
ALL_REDUCE = """
import os, signal, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == dist.get_world_size()
os.write(1, b"up %d\\n" % os.getpid())
signal.pause()
"""


@contextlib.contextmanager
def running(commands: list[list[str]], folder: str) -> Iterator[int]:
    """Yields a pipe with the output of them all."""
    read_end, write_end = os.pipe()
    # Without the last, torchrun's new ranks read the old ones' keys and mostly fail. dlaunch ignores it.
    environment = {**os.environ, "PYTHON_EXEC": PYTHON, "TMPDIR": folder, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    processes = [
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=write_end, stderr=subprocess.DEVNULL, env=environment
        )
        for command in commands
    ]
    os.close(write_end)
    try:
        yield read_end
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
        os.close(read_end)


def await_ranks(pipe: int, count: int) -> list[int]:
    text = b""
    while text.count(b"\n") < count:
        chunk = os.read(pipe, 65536) if select.select([pipe], [], [], PATIENCE)[0] else b""
        if not chunk:
            raise ChildProcessError
        text += chunk
    return [int(line.split()[1]) for line in text.splitlines()]


def start_and_restart(commands: list[list[str]], ranks: int, folder: str) -> tuple[float, float]:
    start = time.perf_counter()
    with running(commands, folder) as pipe:
        pids = await_ranks(pipe, ranks)
        started = time.perf_counter() - start
        time.sleep(0.5)  # Until the job is idle.
        death = time.perf_counter()
        os.kill(pids[-1], signal.SIGKILL)
        await_ranks(pipe, ranks)
        return started, time.perf_counter() - death


def four_peers(launcher: str, script: str) -> list[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}", "--rdzv-id=bench", "--local-addr=127.0.0.1"]
    return [
        [launcher, "--nnodes=4", "--nproc-per-node=8", "--max-restarts=1", *meeting, "--no-python", "sh", script]
    ] * 4


def main() -> None:
    times: dict[str, dict[str, list[float]]] = {}
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all_reduce.py").write_text(ALL_REDUCE)
        Path(folder, "trivial").write_text(TRIVIAL)
        eight = ["--standalone", "--nproc-per-node=8", "--max-restarts=1", f"{folder}/all_reduce.py"]
        for _ in range(TURNS):
            for name, launcher, more in (("torchrun", TORCHRUN, []), ("dlaunch", DLAUNCH, ["--preload=torch"])):
                try:
                    _, again = start_and_restart(four_peers(launcher, f"{folder}/trivial"), 32, folder)
                    times.setdefault("Death to 4 x 8 trivial ranks running again", {}).setdefault(name, []).append(
                        again
                    )
                    first, again = start_and_restart([[launcher, *more, *eight]], 8, folder)
                    times.setdefault("Start of 8 ranks to their first all-reduce", {}).setdefault(name, []).append(
                        first
                    )
                    times.setdefault("Death to their next all-reduce", {}).setdefault(name, []).append(again)
                except ChildProcessError:
                    if name == "dlaunch":
                        raise
                    failures += 1

    print("| Workload | torchrun, ms | dlaunch, ms | Times faster |\n|---|---|---|---|")
    for workload, by_launcher in times.items():
        theirs, ours = ([1000 * s for s in statistics.quantiles(by_launcher[name])] for name in ("torchrun", "dlaunch"))
        cells = [f"{median:.0f} ({low:.0f} to {high:.0f})" for low, median, high in (theirs, ours)]
        print(f"| {workload} | {' | '.join(cells)} | {theirs[1] / ours[1]:.1f} |")
    print(f"\ntorchrun did not recover in {failures} of {TURNS} turns, which are left out.")


if __name__ == "__main__":
    main()
