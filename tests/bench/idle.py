"""What a launcher holds and spends beside 8 ranks that do nothing."""

import subprocess
import time

from programs import DLAUNCH, TORCHRUN, cpu_seconds, memory_kib
from results import Comparison

SAMPLES, SECONDS = 3, 10
JOB = ["--nproc-per-node=8", "--no-python", "sh", "-c", "echo $PPID; exec sleep 600"]
LAUNCHERS = {
    "dlaunch": [DLAUNCH, "--standalone"],
    "torchrun": [TORCHRUN, "--standalone"],
    # An agent that is alone has nobody to send heartbeats to.
    "dlaunch, an agent of two": [DLAUNCH, "--launcher=local", "--nnodes=2"],
}


def parent_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[1])


def measure() -> list[Comparison]:
    memory = Comparison("Memory beside an idle job", "MiB", "torchrun")
    cpu = Comparison("CPU beside an idle job", "% of a core", "torchrun")
    for name, launcher in LAUNCHERS.items():
        with subprocess.Popen([*launcher, *JOB], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            assert job.stdout
            parent = [int(job.stdout.readline()) for _ in range(8)][0]
            # The ranks' parent is torchrun itself, or the keeper of one of dlaunch's agents.
            pids = [parent] if parent == job.pid else [parent, parent_of(parent)]
            time.sleep(1)
            for _ in range(SAMPLES):
                before = sum(map(cpu_seconds, pids))
                time.sleep(SECONDS)
                cpu.add(name, 100 * (sum(map(cpu_seconds, pids)) - before) / SECONDS)
                memory.add(name, sum(map(memory_kib, pids)) / 1024)
            job.terminate()
    return [memory, cpu]
