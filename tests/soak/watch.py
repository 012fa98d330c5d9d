"""Starts a run's commands, and records what they and the ranks do. All of a run's waiting happens here."""

import contextlib
import math
import os
import selectors
import subprocess
import time
from collections.abc import Callable

from soak.cluster import Cluster
from soak.modes import Command
from soak.record import AllJoined, Deed, Event, Finish, Output, RankLine, Record


class LineReader:
    """The whole lines that have arrived on a pipe."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.ended = False
        self._rest = b""

    def take(self) -> list[str]:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.descriptor, 65536):
                self._rest += data
            self.ended = True
        *lines, self._rest = self._rest.split(b"\n")
        return [line.decode(errors="replace") for line in lines]


class Watch(contextlib.ExitStack):
    def __init__(self, cluster: Cluster, record: Record) -> None:
        super().__init__()
        self.record = record
        self._cluster = cluster
        self._began = time.monotonic()
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._timers: list[tuple[float, Callable[[], None]]] = []
        self._finish = self._open_pipe("finish")
        self._journal = LineReader(self._open_pipe("journal"))
        self._selector.register(self._journal.descriptor, selectors.EVENT_READ, self._read_journal)
        self._joined_hosts: set[str] = set()

    def _open_pipe(self, name: str) -> int:
        descriptor = os.open(self._cluster.pipes / name, os.O_RDWR)
        self.callback(os.close, descriptor)
        return descriptor

    def now(self) -> float:
        return time.monotonic() - self._began

    def note(self, event: Event) -> None:
        """Whatever the ranks wrote before is recorded first, so that the record's order is the true one."""
        self._read_journal()
        self.record.add(event, self.now())

    def _read_journal(self) -> None:
        for line in map(RankLine.parse, self._journal.take()):
            self.record.add(line, self.now())
            if line.deed == Deed.START:
                self.note_joined(line.host)

    def note_joined(self, host: str) -> None:
        if host not in self._joined_hosts:
            self._joined_hosts.add(host)
            if self._joined_hosts >= set(self.record.scenario.job.hosts):
                self.record.add(AllJoined(), self.now())

    def let_ranks_finish(self) -> None:
        self.note(Finish())
        os.write(self._finish, b"x")

    def start(self, command: Command, on_exit: Callable[[int], None]) -> "subprocess.Popen[bytes]":
        child = self.enter_context(self._cluster.start(command))
        self.callback(child.kill)
        assert child.stdout
        output = LineReader(child.stdout.fileno())

        def read_output() -> None:
            if output.ended:
                return
            for text in output.take():
                self.note(Output(command.host, text))
                if " waits as a spare" in text:
                    self.note_joined(text.split()[1])
            if output.ended:
                self._selector.unregister(output.descriptor)

        def reap() -> None:
            read_output()
            on_exit(child.wait())

        self._selector.register(output.descriptor, selectors.EVENT_READ, read_output)
        self.on_exit(os.pidfd_open(child.pid), reap)
        return child

    def on_exit(self, pidfd: int, action: Callable[[], None]) -> None:
        """Takes the descriptor over."""

        def fire() -> None:
            self._selector.unregister(pidfd)
            action()

        self.callback(os.close, pidfd)
        self._selector.register(pidfd, selectors.EVENT_READ, fire)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append((self.now() + seconds, action))

    def wait(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Records events for that long, or until the condition holds. Returns whether it does."""
        deadline = self.now() + seconds
        while not until():
            if self.now() >= deadline:
                return False
            next_timer = min((due for due, _ in self._timers), default=math.inf)
            for key, _ in self._selector.select(min(deadline, next_timer) - self.now()):
                key.data()
            for timer in [timer for timer in self._timers if timer[0] <= self.now()]:
                self._timers.remove(timer)
                timer[1]()
        return True
