"""A job of 98,304 ranks, and a tenth of it, meeting at a real rendezvousd."""

import swarm
from programs import BIN, RELEASE
from results import Comparison

TURNS = 5
AGENTS = 12_288


def measure() -> list[Comparison]:
    sizes = {f"{agents:,} agents": (str(BIN), agents) for agents in (AGENTS, AGENTS // 10)}
    if RELEASE:
        sizes[f"{AGENTS:,} agents, the release"] = (RELEASE, AGENTS)
    tenth = list(sizes)[1]
    titles = {"Rendezvous": "s", "The daemon's CPU": "s", "Its peak memory": "MiB", "Bytes on its links": "MB"}
    comparisons = [Comparison(title, unit, tenth) for title, unit in titles.items()]
    for _ in range(TURNS):
        for name, (programs, agents) in sizes.items():
            with swarm.joined(agents, programs) as job:
                cost = job.joining
                values = (cost.seconds, cost.daemon_cpu_seconds, job.daemon_peak_mib(), cost.link_bytes / 1e6)
            for comparison, value in zip(comparisons, values, strict=True):
                comparison.add(name, value)
    return comparisons
