"""Where the contestants are, and what the kernel says that they use."""

import os
import re
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
DLAUNCH = str(BIN / "dlaunch")
TRAINING = ROOT / "tests/bench/training"
# The folder of the last release's programs, under `scripts/bench --release`.
RELEASE = os.environ.get("DLAUNCH_TEST_RELEASE")
PYTHON = os.environ["DLAUNCH_TEST_PYTHON"]
TORCHRUN = str(Path(PYTHON).with_name("torchrun"))

SET_UP_NETWORK = 'ip link set lo up && ip address add 10.0.0.1/8 dev lo && exec "$@"'
IN_OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", SET_UP_NETWORK, "-"]


def in_network_of(pid: int) -> list[str]:
    return ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]


def cpu_seconds(pid: int) -> float:
    """Of all its threads, those that have ended too. This is the clock of clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_kib(pid: int, field: str = "VmRSS") -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
