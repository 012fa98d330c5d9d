"""Follows the rounds of a job whose ranks are tests/programs/attempts.py."""

import os
import re
import signal
import sys
from typing import NamedTuple

from support.processes import PROGRAMS, await_condition

ATTEMPTS = [sys.executable, "-IS", PROGRAMS / "attempts.py"]


class Rank(NamedTuple):
    attempt: int
    restarts: int
    world_size: int
    node: int
    rank: int
    pid: int
    host: str
    master_port: int


def ranks_of(*processes):
    lines = re.findall(r"^running (.*)\n", "".join(process.out for process in processes), re.MULTILINE)
    return [Rank(*(word if index == 6 else int(word) for index, word in enumerate(line.split()))) for line in lines]


def await_round(processes, size, after=None):
    """The ranks, in order, of the first whole round of that size after the given one."""

    def find():
        ranks = [rank for rank in ranks_of(*processes) if rank.attempt > (after[0].attempt if after else -1)]
        for attempt in sorted({rank.attempt for rank in ranks}):
            found = sorted((rank for rank in ranks if rank.attempt == attempt), key=lambda rank: rank.rank)
            if [(rank.rank, rank.world_size) for rank in found] == [(number, size) for number in range(size)]:
                return found
        assert any(process.running() for process in processes), processes

    return await_condition(find, f"a round of {size} in {processes}")


def let_finish(ranks):
    for rank in ranks:
        os.kill(rank.pid, signal.SIGUSR1)
