"""A real rendezvousd, and swarm.cpp as the agents of one job."""

import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from programs import BIN, IN_OWN_NETWORK, cpu_seconds, in_network_of, memory_kib


@dataclass
class Cost:
    seconds: float
    daemon_cpu_seconds: float
    link_bytes: int


class Swarm:
    def __init__(self, daemon_pid: int, agents: "subprocess.Popen[str]", daemon_cpu_seconds: float) -> None:
        self._daemon_pid, self._agents = daemon_pid, agents
        self.joining = self._await_cost(daemon_cpu_seconds)

    def run(self, command: str) -> Cost:
        """Takes one of the commands that swarm.cpp lists."""
        cpu = cpu_seconds(self._daemon_pid)
        print(command, file=self._agents.stdin, flush=True)
        return self._await_cost(cpu)

    def daemon_peak_mib(self) -> float:
        return memory_kib(self._daemon_pid, "VmHWM") / 1024

    def _await_cost(self, cpu_before: float) -> Cost:
        assert self._agents.stdout
        if not (figures := self._agents.stdout.readline().split()):
            raise SystemExit("the swarm's job failed")
        return Cost(float(figures[0]), cpu_seconds(self._daemon_pid) - cpu_before, int(figures[1]))


@contextmanager
def joined(agents: int, programs: str = str(BIN)) -> Iterator[Swarm]:
    """`programs` is the folder of the rendezvousd."""
    with tempfile.NamedTemporaryFile("w") as key:
        print(secrets.token_hex(32), file=key, flush=True)
        # Agents that all came from loopback would be taken for one host, and skip the check of the path to the store.
        serve = [*IN_OWN_NETWORK, f"{programs}/rendezvousd", "--listen", "10.0.0.1:29400", "--secret-file", key.name]
        play = [str(BIN / "for-tests/swarm"), "10.0.0.1", "29400", key.name, str(agents)]
        with subprocess.Popen(serve, stdout=PIPE, stderr=DEVNULL) as daemon:
            try:
                assert daemon.stdout and daemon.stdout.readline(), "rendezvousd did not start"
                cpu = cpu_seconds(daemon.pid)
                with subprocess.Popen([*in_network_of(daemon.pid), *play], stdin=PIPE, stdout=PIPE, text=True) as swarm:
                    yield Swarm(daemon.pid, swarm, cpu)
                if swarm.returncode != 0:
                    raise SystemExit(f"the job of {agents} agents failed")
            finally:
                daemon.terminate()
