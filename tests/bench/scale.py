"""What each part of a job's life costs its daemon at 100, 1,000 and 10,000 nodes, with watching and history on."""

import subprocess
from collections.abc import Iterator

import swarm
from programs import BIN
from results import Comparison

TURNS = 3
SIZES = (100, 1_000, 10_000)
IDLE_SECONDS = 15  # Two heartbeats of each node.
LOOKS = 3
ADDRESS_BYTES = 64
# Every node gets every rank's address, so ten times as many nodes would move 51 GB.
MOST_NODES_WITH_ADDRESSES = 1_000


def costs(nodes: int) -> Iterator[tuple[str, str, float]]:
    """Each workload with its unit and figure."""
    with swarm.joined(nodes) as job:
        yield "Joining", "ms of CPU", 1000 * job.joining.daemon_cpu_seconds
        yield "An MPI fence without data", "ms of CPU", 1000 * job.run("fence 0").daemon_cpu_seconds
        if nodes <= MOST_NODES_WITH_ADDRESSES:
            fence = job.run(f"fence {ADDRESS_BYTES}")
            yield f"One with {ADDRESS_BYTES} bytes a rank", "ms of CPU", 1000 * fence.daemon_cpu_seconds
        idle = job.run(f"idle {IDLE_SECONDS}")
        yield "Heartbeats", "% of a core", 100 * idle.daemon_cpu_seconds / idle.seconds
        yield "Their traffic", "kB/s", idle.link_bytes / 1000 / idle.seconds
        yield "A restart", "ms of CPU", 1000 * job.run("restart").daemon_cpu_seconds
        yield "Peak memory until then", "MiB", job.daemon_peak_mib()
        looks = job.run(f"looks {LOOKS}")
        yield "A look at the ranks' collectives", "ms of CPU", 1000 * looks.daemon_cpu_seconds / LOOKS
        yield "Its traffic", "MB", looks.link_bytes / 1e6 / LOOKS
        yield "Peak memory with looks", "MiB", job.daemon_peak_mib()
    last_look, _ = subprocess.check_output([BIN / "for-tests/verdict-time", "missing", str(nodes)]).split()
    yield "A verdict", "ms", 1000 * float(last_look)


def measure() -> list[Comparison]:
    comparisons: dict[str, Comparison] = {}
    for _ in range(TURNS):
        for nodes in SIZES:
            for workload, unit, value in costs(nodes):
                comparison = comparisons.setdefault(workload, Comparison(workload, unit, f"{SIZES[1]:,} nodes"))
                comparison.add(f"{nodes:,} nodes", value)
    return list(comparisons.values())
