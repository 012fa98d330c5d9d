"""The CPU and memory of a job's store, beside PyTorch's own server. store_load.cpp makes the load."""

import os
import resource
import subprocess
from subprocess import PIPE

from programs import BIN, DLAUNCH, IN_OWN_NETWORK, PYTHON, RELEASE, cpu_seconds, in_network_of, memory_kib
from results import Comparison

TURNS = 11
CROWD = 16_384
# Left to itself, the scheduler puts the two on one CPU in some runs and not in others.
SERVER_CPU, LOAD_CPU = (str(choose(os.sched_getaffinity(0))) for choose in (min, max))
PYTORCH = """
import sys, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False, use_libuv=True)
print(store.port, flush=True)
sys.stdin.read()
"""
SERVERS = {"dlaunch": [DLAUNCH, "sh", "-c", "echo $MASTER_PORT; exec cat"], "PyTorch": [PYTHON, "-c", PYTORCH]}
if RELEASE:
    SERVERS["the release"] = [f"{RELEASE}/dlaunch", *SERVERS["dlaunch"][1:]]
WORKLOADS = {
    "crowd": "Store: 16,384 clients publish and meet",
    "gather": "Store: 256 clients read 256 keys",
    "adds": "Store: 64 clients share 300,000 adds",
}


def serve(server_command: list[str], workload: str) -> tuple[float, int]:
    """The CPU seconds and KiB that a fresh server spends on it."""
    # With a resolver in reach, PyTorch's server would spend its time asking for each client's name.
    command = [*IN_OWN_NETWORK, "taskset", "-c", SERVER_CPU, *server_command]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        port = server.stdout.readline().strip()
        cpu, memory = cpu_seconds(server.pid), memory_kib(server.pid)
        beside = [*in_network_of(server.pid), "taskset", "-c", LOAD_CPU]
        load_command = [*beside, str(BIN / "for-tests/store-load"), port, workload]
        with subprocess.Popen(load_command, stdin=PIPE, stdout=PIPE) as load:
            assert load.stdout
            if not load.stdout.readline():
                raise SystemExit(f"{server_command[0]} failed the workload {workload}")
            return cpu_seconds(server.pid) - cpu, memory_kib(server.pid) - memory


def measure() -> list[Comparison]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    cpu = {workload: Comparison(title, "ms of CPU", "PyTorch") for workload, title in WORKLOADS.items()}
    memory = Comparison("Store: an idle client and its key", "KiB", "PyTorch")
    for _ in range(TURNS):
        for workload in WORKLOADS:
            for name, command in SERVERS.items():
                seconds, kib = serve(command, workload)
                cpu[workload].add(name, 1000 * seconds)
                if workload == "crowd":
                    memory.add(name, kib / CROWD)
    return [*cpu.values(), memory]
