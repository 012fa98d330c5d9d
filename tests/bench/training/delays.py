"""What can keep a rank from going on: for ever, at each step, or now and then. Sleep stands in for work."""

import ctypes
import fcntl
import os
import queue
import random
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

STEP_SECONDS = 0.2
# Nearly twice the --stall-warning of the cases.
PAUSE_SECONDS = 7


def retry_download() -> None:
    while not os.path.exists("shard-00042.tar"):
        time.sleep(0.5)


def take_lock_twice() -> None:
    lock = threading.Lock()
    with lock, lock:
        pass


def wait_for_file_lock() -> None:
    with open("cache.lock", "w") as stale, open("cache.lock", "w") as lock:
        fcntl.flock(stale, fcntl.LOCK_EX)
        fcntl.flock(lock, fcntl.LOCK_EX)


def read_from_silent_file() -> None:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        os.mkfifo(f"{folder}/shard")
        with open(f"{folder}/shard", "r+b", buffering=0) as shard:
            shard.read(1)


def read_from_silent_server() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.recv(1)


def wait_for_dead_prefetcher() -> None:
    queue.Queue[bytes]().get()


def wait_for_upload() -> None:
    subprocess.run(["sleep", "3600"], check=True)


def resample_for_ever() -> None:
    os.nice(19)  # Spares the cases that run beside it.
    while random.random() < 1:
        pass


def hold_gil() -> None:
    while True:
        ctypes.PyDLL(None).sleep(3600)


def stop_process() -> None:
    os.kill(os.getpid(), signal.SIGSTOP)


HANGS: dict[str, Callable[[], None]] = {
    "retry": retry_download,
    "lock": take_lock_twice,
    "file-lock": wait_for_file_lock,
    "file": read_from_silent_file,
    "socket": read_from_silent_server,
    "queue": wait_for_dead_prefetcher,
    "child": wait_for_upload,
    "loop": resample_for_ever,
    "gil": hold_gil,
    "stop": stop_process,
}


@dataclass(frozen=True)
class Moment:
    step: int
    rank: int
    world_size: int
    is_odd: bool

    def random(self) -> random.Random:
        return random.Random(f"{self.step} {self.rank}")


# The time that a rank loses, in steps, from the fault's first step on.
SLOWDOWNS: dict[str, Callable[[Moment], float]] = {
    "thrice": lambda moment: 2,
    "twice": lambda moment: 1,
    "half-again": lambda moment: 0.5,
    "erratic": lambda moment: moment.random().uniform(0.3, 2.5),
}

# The same for healthy work, on any rank and from the start.
UNEVENNESS: dict[str, Callable[[Moment], float]] = {
    "random": lambda moment: moment.random().uniform(0, 1),
    "long-tail": lambda moment: min(0.3 * moment.random().lognormvariate(0, 1), 8),
    "gradient": lambda moment: 0.05 * moment.rank,
    "noisy-gradient": lambda moment: 0.1 * moment.rank + moment.random().uniform(0, 0.5),
    "in-turn": lambda moment: 1.5 * (moment.step % moment.world_size == moment.rank),
    "long-shard": lambda moment: 0.7 * (moment.step // 8 % moment.world_size == moment.rank),
    "collection": lambda moment: 4 * (moment.random().random() < 0.04),
    "logging": lambda moment: 0.08 * moment.is_odd,
    "every-5th": lambda moment: 1.5 * (moment.is_odd and moment.step % 5 == 4),
    "every-20th": lambda moment: 10 * (moment.is_odd and moment.step % 20 == 19),
    "warm-up": lambda moment: 3 * (moment.is_odd and moment.step < 4),
    "pause": lambda moment: PAUSE_SECONDS / STEP_SECONDS * (moment.step == 20),
    "first-pause": lambda moment: PAUSE_SECONDS / STEP_SECONDS * (moment.step == 0),
    "ragged-pause": lambda moment: (PAUSE_SECONDS + moment.random().uniform(0, 2)) / STEP_SECONDS * (moment.step == 20),
    "pauses": lambda moment: PAUSE_SECONDS / STEP_SECONDS * (moment.step % 25 == 10),
}
