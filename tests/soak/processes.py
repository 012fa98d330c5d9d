"""Finds and signals the processes of a run. Only descendants of the calling process are ever seen."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from soak.scenario import Role

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, value, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), f"prctl {option}")


def stop_with_parent() -> None:
    prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def adopt_orphans() -> None:
    """Makes whatever this process starts stay its descendant, daemons and their children included."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def read(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.readall().decode(errors="replace")


def read_stat(pid: int) -> tuple[str, list[str]]:
    """A process's name, and the fields after it."""
    name, _, fields = read(f"/proc/{pid}/stat").partition("(")[2].rpartition(")")
    return name, fields.split()


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    start_time: str
    state: str
    name: str
    command: str
    host: str

    def open(self) -> int | None:
        """A pidfd, unless the process has gone. Its id may be another's by now."""
        with contextlib.ExitStack() as stack, contextlib.suppress(ProcessLookupError, FileNotFoundError):
            pidfd = os.pidfd_open(self.pid)
            stack.callback(os.close, pidfd)
            if read_stat(self.pid)[1][19] == self.start_time:
                stack.pop_all()
                return pidfd
        return None

    def send(self, number: signal.Signals) -> None:
        if (pidfd := self.open()) is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, number)
            os.close(pidfd)

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid}, parent {self.parent}, state {self.state}: {self.command[:80]})"


def descendants(pid: int) -> Iterator[int]:
    children: list[str] = []
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                children += read(f"/proc/{pid}/task/{thread}/children").split()
    for child in map(int, children):
        yield child
        yield from descendants(child)


def living_processes(user: int, hosts: dict[int, str]) -> list[Process]:
    """Those of one user. `hosts` has the inodes of the hosts' network namespaces."""
    found = []
    for pid in descendants(os.getpid()):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            if Path(f"/proc/{pid}").stat().st_uid != user:
                continue
            name, fields = read_stat(pid)
            command = read(f"/proc/{pid}/cmdline").replace("\0", " ")
            host = hosts.get(os.stat(f"/proc/{pid}/ns/net").st_ino)
            if host and fields[0] != "Z":
                found.append(Process(pid, int(fields[1]), fields[19], fields[0], name, command, host))
    return found


def with_role(role: Role, processes: list[Process]) -> list[Process]:
    """A launcher and a peer look alike, and differ by their hosts. Ranks are known from their journal."""
    names = {process.pid: process.name for process in processes}
    match role:
        case Role.AGENT | Role.LAUNCHER:
            return [each for each in processes if each.name == "dlaunch" and names.get(each.parent) != "dlaunch"]
        case Role.TEMPLATE:
            templates = [each for each in processes if "preload.py" in each.command]
            return sorted(templates, key=lambda each: int(each.start_time))[:1]  # The later ones are its forks.
        case _:
            name = {Role.KEEPER: "rank-keeper", Role.SSH: "ssh", Role.DAEMON: "rendezvousd", Role.RANK: "rank.pl"}[role]
            return [each for each in processes if each.name == name]
