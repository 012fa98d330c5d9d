"""What happened in one run, in order. The checks see nothing else."""

import enum
from dataclasses import dataclass, field
from typing import TypeVar

from soak.scenario import Action, Role, Scenario


class Deed(enum.StrEnum):
    START = "start"
    WRITE = "write"  # It has found that a later attempt has begun.
    STOP = "stop"
    SAVE = "save"
    FAIL = "fail"
    DONE = "done"


@dataclass(frozen=True)
class RankLine:
    """A line of the ranks' journal."""

    deed: Deed
    attempt: int
    rank: int
    world_size: int
    host: str
    pid: int
    restarts: int = 0

    @staticmethod
    def parse(line: str) -> "RankLine":
        deed, attempt, rank, world_size, host, pid, restarts = line.split()
        return RankLine(Deed(deed), int(attempt), int(rank), int(world_size), host, int(pid), int(restarts))

    def __str__(self) -> str:
        return f"rank {self.rank}/{self.world_size} of attempt {self.attempt} on {self.host} ({self.pid}): {self.deed}"


@dataclass(frozen=True)
class Output:
    """A line from one of the user's commands, or from the daemon."""

    host: str
    text: str

    def __str__(self) -> str:
        return f"    {self.host}| {self.text}"


@dataclass(frozen=True)
class Exit:
    """The end of one of the user's commands. A negative code is the signal that killed it."""

    host: str
    code: int


@dataclass(frozen=True)
class Fault:
    action: Action
    role: Role
    host: str
    pid: int = 0
    # An agent was hit while it had no keeper.
    alone: bool = False

    def __str__(self) -> str:
        return f"FAULT {self.action} {self.role} on {self.host}" + (f" ({self.pid})" if self.pid else "")


@dataclass(frozen=True)
class Repair:
    """The end of a freeze or a cut, or the daemon's new start."""

    fault: Fault
    # The job's processes just before.
    pids: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return f"END OF {self.fault}"


@dataclass(frozen=True)
class Evicted:
    """`dlaunchctl evict` has exited 0."""

    host: str


@dataclass(frozen=True)
class AllJoined:
    """Every host has run ranks, waits as a spare, or was calling the daemon before the others were started."""


@dataclass(frozen=True)
class Finish:
    """The ranks are told to succeed."""


@dataclass(frozen=True)
class DaemonDied:
    """The standing daemon has ended, and no fault told it to."""

    code: int


@dataclass(frozen=True)
class Overdue:
    """The run's deadline has passed."""

    awaited: str


@dataclass(frozen=True)
class LeftProcess:
    host: str
    description: str


@dataclass(frozen=True)
class LeftFile:
    host: str
    name: str


Event = (
    RankLine
    | Output
    | Exit
    | Fault
    | Repair
    | Evicted
    | AllJoined
    | Finish
    | DaemonDied
    | Overdue
    | LeftProcess
    | LeftFile
)
Kind = TypeVar("Kind", bound=Event)


@dataclass
class Record:
    scenario: Scenario
    events: list[Event] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def add(self, event: Event, seconds: float) -> None:
        self.events.append(event)
        self.seconds.append(seconds)

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    def timeline(self) -> str:
        return "".join(f"{time:8.3f} {event}\n" for time, event in zip(self.seconds, self.events, strict=True))
