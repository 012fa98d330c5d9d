"""A standing daemon of a run, which is started again after a fault has ended it."""

import enum

from soak.modes import daemon_command
from soak.record import DaemonDied
from soak.watch import Watch


class State(enum.Enum):
    STOPPED = enum.auto()
    RUNNING = enum.auto()
    ENDING = enum.auto()
    ENDING_TO_START_AGAIN = enum.auto()


class Daemon:
    def __init__(self, watch: Watch, port: int) -> None:
        self.state = State.STOPPED
        self.pid = 0
        self._watch = watch
        self._command = daemon_command(watch.record.scenario.job, port)

    def start(self) -> None:
        if self.state == State.STOPPED:
            self.state = State.RUNNING
            self.pid = self._watch.start(self._command, self._exited).pid
        elif self.state == State.ENDING:
            self.state = State.ENDING_TO_START_AGAIN

    def expect_exit(self) -> None:
        self.state = State.ENDING

    def _exited(self, code: int) -> None:
        before, self.state = self.state, State.STOPPED
        if before == State.RUNNING:
            self._watch.note(DaemonDied(code))
        elif before == State.ENDING_TO_START_AGAIN:
            self.start()
