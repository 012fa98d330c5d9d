"""A job of 98,304 ranks, and a tenth of it, meeting at a real rendezvousd. swarm.cpp plays the agents."""

import secrets
import subprocess
import tempfile
from subprocess import PIPE

from programs import BIN, IN_OWN_NETWORK, RELEASE, cpu_seconds, in_network_of, memory_kib
from results import Comparison

TURNS = 5
AGENTS = 12_288


def meet(programs: str, agents: int, key: str) -> tuple[float, float, int, int]:
    """Seconds, the daemon's CPU seconds and peak KiB, and bytes on its links."""
    # Agents that all came from loopback would be taken for one host, and skip the check of the path to the store.
    command = [*IN_OWN_NETWORK, f"{programs}/rendezvousd"]
    options = ["--listen", "10.0.0.1:29400", "--secret-file", key]
    with subprocess.Popen([*command, *options], stdout=PIPE, stderr=subprocess.DEVNULL) as daemon:
        try:
            assert daemon.stdout and daemon.stdout.readline(), "rendezvousd did not start"
            cpu = cpu_seconds(daemon.pid)
            swarm_command = [
                *in_network_of(daemon.pid),
                str(BIN / "for-tests/swarm"),
                "10.0.0.1",
                "29400",
                key,
                str(agents),
            ]
            with subprocess.Popen(swarm_command, stdin=PIPE, stdout=PIPE) as swarm:
                assert swarm.stdout
                figures = swarm.stdout.readline().split()
                cpu = cpu_seconds(daemon.pid) - cpu
            if swarm.returncode != 0:
                raise SystemExit(f"the job of {agents} agents failed")
            return float(figures[0]), cpu, memory_kib(daemon.pid, "VmHWM"), int(figures[1])
        finally:
            daemon.terminate()


def measure() -> list[Comparison]:
    sizes = {f"{agents:,} agents": (str(BIN), agents) for agents in (AGENTS, AGENTS // 10)}
    if RELEASE:
        sizes[f"{AGENTS:,} agents, the release"] = (RELEASE, AGENTS)
    tenth = list(sizes)[1]
    titles = {"Rendezvous": "s", "The daemon's CPU": "s", "Its peak memory": "MiB", "Bytes on its links": "MB"}
    comparisons = [Comparison(title, unit, tenth) for title, unit in titles.items()]
    with tempfile.NamedTemporaryFile("w") as key:
        print(secrets.token_hex(32), file=key, flush=True)
        for _ in range(TURNS):
            for name, (programs, agents) in sizes.items():
                for comparison, value, scale in zip(
                    comparisons, meet(programs, agents, key.name), (1, 1, 1024, 1e6), strict=True
                ):
                    comparison.add(name, value / scale)
    return comparisons
