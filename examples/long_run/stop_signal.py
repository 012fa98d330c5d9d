"""Tells a training loop when to save and exit: at dlaunch's warning, or at the TERM of a preemption."""

import signal

import torch
import torch.distributed as dist


class StopSignal:
    def __init__(self) -> None:
        self.received = False
        self.listen()

    def listen(self) -> None:
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.received = True  # A handler runs in the middle of a step, which is no time to save.

    def has_reached_all(self, device: torch.device) -> bool:
        """Every rank must call this at the same steps, and all get the same answer.

        It waits for the last rank, since a signal that came while Python exits would kill that rank.
        """
        received = torch.tensor(int(self.received), device=device)
        if dist.is_initialized():
            dist.all_reduce(received, dist.ReduceOp.MIN)
        return bool(received)
