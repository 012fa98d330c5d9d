"""The steps that a job keeps while one of its ranks is killed every 20 s, over those of an undisturbed run."""

import contextlib
import json
import os
import random
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass

from hosts import Cluster, cluster, node_names
from programs import DLAUNCH, PYTHON, TORCHRUN, TRAINING

HOSTS = node_names(2)
RANKS_PER_HOST = 2
KILL_PERIOD = 20
PATIENCE = 120
# An undisturbed job's pace is steady, so it runs for this part of the time.
UNDISTURBED_SHARE = 0.2
# An optimizer imports torch._dynamo when it is made, which takes as long as torch itself.
PRELOAD = "--preload=torch,torch._dynamo"


@dataclass
class Outcome:
    steps: int
    kills: int


class Training:
    """Follows what the ranks print."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.unread = b""
        self.saved = 0
        self.pidfds: dict[int, int] = {}

    def follow_until(self, deadline: float, step: int | None = None) -> None:
        while (left := deadline - time.monotonic()) > 0 and (step is None or self.saved < step):
            if not select.select([self.pipe], [], [], left)[0]:
                break
            if not (chunk := os.read(self.pipe, 65536)):
                raise ChildProcessError("the job has ended")
            *lines, self.unread = (self.unread + chunk).split(b"\n")
            for line in lines:
                self.note(line.decode().split())

    def note(self, words: list[str]) -> None:
        if words[0] == "saved":
            # A rank may be killed between saving and saying so.
            if int(words[1]) not in (self.saved + 1, self.saved + 2):
                raise ChildProcessError(f"step {words[1]} followed step {self.saved}")
            self.saved = int(words[1])
        elif words[0] == "up":
            with contextlib.suppress(ProcessLookupError):
                self.forget(int(words[1]))
                self.pidfds[int(words[1])] = os.pidfd_open(int(words[2]))

    def forget(self, rank: int) -> None:
        if rank in self.pidfds:
            os.close(self.pidfds.pop(rank))

    def kill(self, rank: int) -> bool:
        """Fails if the job is still not back from the last kill."""
        try:
            signal.pidfd_send_signal(self.pidfds[rank], signal.SIGKILL)
        except (KeyError, ProcessLookupError):
            return False
        return True


def disturb(training: Training, seconds: float, kills: bool) -> Outcome:
    training.follow_until(time.monotonic() + PATIENCE, step=1)
    if not training.saved:
        raise ChildProcessError("the job did not start")
    start, first, killed = time.monotonic(), training.saved, 0
    chance = random.Random(0)
    for period in range(int(seconds // KILL_PERIOD) if kills else 0):
        # Off the beat, so that kills strike every part of a step.
        training.follow_until(start + period * KILL_PERIOD + 1 + chance.random())
        killed += training.kill(chance.randrange(len(HOSTS) * RANKS_PER_HOST))
    training.follow_until(start + seconds)
    return Outcome(training.saved - first, killed)


def run(hosts: Cluster, launcher: list[str], seconds: float, kills: bool) -> Outcome:
    options = [f"--nnodes={len(HOSTS)}", f"--nproc-per-node={RANKS_PER_HOST}", "--max-restarts=1000"]
    options += ["--rdzv-backend=c10d", f"--rdzv-endpoint={HOSTS[0]}:29400", "--rdzv-id=goodput"]
    with tempfile.TemporaryDirectory(dir=hosts.folder) as folder:
        # Without the last, torchrun's new ranks read the old ones' keys and mostly fail. dlaunch ignores it.
        variables = [f"PYTHON_EXEC={PYTHON}", f"TMPDIR={folder}", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"]
        command = ["env", *variables, *launcher, *options, str(TRAINING / "resumable.py"), f"{folder}/checkpoint.pt"]
        read_end, write_end = os.pipe()
        peers = [
            subprocess.Popen(
                [*hosts.on(host), *command], stdin=subprocess.DEVNULL, stdout=write_end, stderr=subprocess.DEVNULL
            )
            for host in HOSTS
        ]
        os.close(write_end)
        training = Training(read_end)
        try:
            return disturb(training, seconds, kills)
        finally:
            for peer in peers:
                peer.terminate()
            for peer in peers:
                peer.wait()
            for rank in list(training.pidfds):
                training.forget(rank)
            os.close(read_end)


def compare(seconds: float) -> str:
    with cluster(str(len(HOSTS))) as hosts:
        report = hosts.folder / "report.json"
        sample = run(hosts, [DLAUNCH, PRELOAD], seconds * UNDISTURBED_SHARE, kills=False)
        outcomes = {
            "dlaunch, undisturbed": Outcome(round(sample.steps / UNDISTURBED_SHARE), 0),
            "dlaunch": run(hosts, [DLAUNCH, PRELOAD, f"--report={report}"], seconds, kills=True),
            "torchrun": run(hosts, [TORCHRUN], seconds, kills=True),
        }
        reported = json.loads(report.read_text())["goodput"]
    whole = outcomes["dlaunch, undisturbed"].steps
    lines = ["| Run by | Ranks killed | Steps kept | Goodput |", "|---|---|---|---|"]
    lines += [
        f"| {name} | {each.kills} | {each.steps:,} | {each.steps / whole:.1%} |" for name, each in outcomes.items()
    ]
    return "\n".join([*lines, "", f"dlaunch's own report gave {reported:.1%}."])
