"""Hosts in network namespaces, made by scripts/testcluster."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from programs import ROOT


@dataclass(frozen=True)
class Cluster:
    folder: Path

    def command(self, *words: str) -> list[str]:
        return ["env", f"TESTCLUSTER_DIR={self.folder}", str(ROOT / "scripts/testcluster"), *words]

    def on(self, host: str) -> list[str]:
        """What to put in front of a command."""
        return self.command("exec", host)

    def run_in_network(self, host: str, command: str) -> None:
        """Besides the hosts there is `switch`, which has the other end of each cable."""
        subprocess.run(["ip", "netns", "exec", self.namespace(host), "sh", "-ec", command], check=True)

    def namespace(self, host: str) -> str:
        return f"{(self.folder / '.testcluster').read_text().strip()}-{host}"

    def add_second_network(self, hosts: list[str]) -> None:
        """Gives each an eth1, whose cable ends in the switch's port HOST-eth1."""
        self.run_in_network("switch", "ip link add br1 up type bridge")
        for number, host in enumerate(hosts, 1):
            cable = f"ip link add {host}-eth1 up master br1 type veth peer name eth1 netns {self.namespace(host)}"
            self.run_in_network("switch", cable)
            self.run_in_network(host, f"ip address add 10.78.0.{number}/24 dev eth1; ip link set eth1 up")


def node_names(count: int) -> list[str]:
    return [f"node{number + 1:02}" for number in range(count)]


@contextlib.contextmanager
def cluster(*options: str) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        hosts = Cluster(Path(folder))
        subprocess.run(hosts.command("up", *options), check=True, stdout=subprocess.DEVNULL)
        try:
            yield hosts
        finally:
            subprocess.run(hosts.command("down"), check=True)
