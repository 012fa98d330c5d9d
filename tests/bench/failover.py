"""How long writes pause when the leading rendezvousd goes, with three daemons and three members of etcd on loopback."""

import contextlib
import json
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator

from programs import BIN
from results import Comparison

TURNS = 5
CASES = {
    "TERM to the leader": (signal.SIGTERM, False),
    "KILL to the leader": (signal.SIGKILL, False),
    "KILL to the leader and to etcd's leader": (signal.SIGKILL, True),
    "STOP to the leader": (signal.SIGSTOP, False),
    "STOP to the leader and to etcd's leader": (signal.SIGSTOP, True),
}
Servers = dict[str, "subprocess.Popen[bytes]"]


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


@contextlib.contextmanager
def site() -> Iterator[tuple[Servers, Servers]]:
    """Yields the daemons and the members, by their addresses."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(*words: str) -> "subprocess.Popen[bytes]":
            process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        addresses = free_addresses(9)
        peers = ",".join(f"m{number}=http://{addresses[3 + number]}" for number in range(3))
        members = {}
        for number, own in enumerate(addresses[:3]):
            peer = addresses[3 + number]
            urls = [f"--{name}-client-urls=http://{own}" for name in ("listen", "advertise")]
            urls += [f"--{name}-peer-urls=http://{peer}" for name in ("listen", "initial-advertise")]
            members[own] = start("etcd", f"--name=m{number}", f"--initial-cluster={peers}", *urls)
        etcd = ",".join(members)
        yield {own: start(str(BIN / "rendezvousd"), "--etcd", etcd, "--listen", own) for own in addresses[6:]}, members


def add(daemons: Servers) -> None:
    words = ["kv", "add", "counter", "--daemon", ",".join(daemons), "--secret-file", "none"]
    subprocess.run([BIN / "dlaunchctl", *words], check=True, capture_output=True)


def ask_etcd(members: Servers, *words: str) -> str:
    return subprocess.check_output(["etcdctl", f"--endpoints={','.join(members)}", *words], text=True)


def pause_after(number: signal.Signals, with_member: bool) -> float:
    with site() as (daemons, members):
        add(daemons)
        port = ask_etcd(members, "get", "/dlaunch/leader/holder").strip().rpartition(":")[2]
        targets = [daemons[f"127.0.0.1:{port}"]]
        for each in json.loads(ask_etcd(members, "endpoint", "status", "-w", "json")):
            if with_member and each["Status"]["leader"] == each["Status"]["header"]["member_id"]:
                targets.append(members[each["Endpoint"]])
        began = time.perf_counter()
        for target in targets:
            target.send_signal(number)
        if number == signal.SIGTERM:
            targets[0].wait()
        add(daemons)
        return time.perf_counter() - began


def measure() -> list[Comparison]:
    comparisons = [Comparison(f"{name}, until the next write is acknowledged", "s") for name in CASES]
    for _ in range(TURNS):
        for comparison, case in zip(comparisons, CASES.values(), strict=True):
            comparison.add("rendezvousd", pause_after(*case))
    return comparisons
