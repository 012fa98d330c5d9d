"""Start and restart beside torchrun, with the same command lines."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from programs import DLAUNCH, PYTHON, TORCHRUN
from results import Comparison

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


def measure() -> list[Comparison]:
    trivial = Comparison("Death to 4 x 8 trivial ranks running again", "ms", "torchrun")
    start = Comparison("Start of 8 PyTorch ranks to an all-reduce", "ms", "torchrun")
    restart = Comparison("Death to their next all-reduce", "ms", "torchrun")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all_reduce.py").write_text(ALL_REDUCE)
        Path(folder, "trivial").write_text(TRIVIAL)
        eight = ["--standalone", "--nproc-per-node=8", "--max-restarts=1", f"{folder}/all_reduce.py"]
        for _ in range(TURNS):
            for name, launcher, more in (("dlaunch", DLAUNCH, ["--preload=torch"]), ("torchrun", TORCHRUN, [])):
                try:
                    _, again = start_and_restart(four_peers(launcher, f"{folder}/trivial"), 32, folder)
                    trivial.add(name, 1000 * again)
                    first, again = start_and_restart([[launcher, *more, *eight]], 8, folder)
                    start.add(name, 1000 * first)
                    restart.add(name, 1000 * again)
                except ChildProcessError:
                    if name == "dlaunch":
                        raise
                    failures += 1
    if failures:
        restart.note = f"torchrun did not recover in {failures} of {TURNS} turns, which are left out."
    return [trivial, start, restart]
