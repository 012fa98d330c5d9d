"""What a training program's command line asks to happen. The programs know nothing of dlaunch."""

import argparse
import datetime
import os
import time

from delays import HANGS, SLOWDOWNS, STEP_SECONDS, UNEVENNESS, Moment

FAULT_STEP = 8


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())


class Scenario:
    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("--steps", type=int, default=75)
        parser.add_argument("--odd", type=int, nargs="*", default=[], help="the ranks that differ")
        parser.add_argument("--timeout", type=int, default=1800, help="of collectives, in seconds")
        parser.add_argument("words", nargs="*", help="PLACE=DELAY, or a feature or a bug of the program")
        arguments = parser.parse_args()
        self.steps: int = arguments.steps
        self.timeout = datetime.timedelta(seconds=arguments.timeout)
        self.words: list[str] = arguments.words
        self.rank = int(os.environ["RANK"])
        self.world_size = int(os.environ["WORLD_SIZE"])
        self.is_odd = self.rank in arguments.odd

    def has(self, feature: str) -> bool:
        return feature in self.words

    def has_bug(self, bug: str, step: int) -> bool:
        """Whether the program is to go wrong, on this rank and now."""
        strikes = self.has(bug) and self.is_odd and step == FAULT_STEP
        if strikes:
            say("the fault begins")
        return strikes

    def reach(self, place: str, step: int) -> None:
        if step == 0 and self.rank == 0 and place == "load":
            say("training begins")
        moment = Moment(step, self.rank, self.world_size, self.is_odd)
        for word in self.words:
            where, _, delay = word.partition("=")
            if where != place:
                continue
            begins = delay not in UNEVENNESS and self.has_bug(word, step)
            if delay in UNEVENNESS:
                time.sleep(STEP_SECONDS * UNEVENNESS[delay](moment))
            elif delay in SLOWDOWNS:
                time.sleep(STEP_SECONDS * SLOWDOWNS[delay](moment) * (self.is_odd and step >= FAULT_STEP))
            elif begins:
                HANGS[delay]()

    def compute(self, step: int, share: float = 1) -> None:
        time.sleep(STEP_SECONDS * share)
        self.reach("compute", step)

    def log(self, step: int) -> None:
        if self.rank == 0:
            say(f"step {step}")
        self.reach("log", step)
