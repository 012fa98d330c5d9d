"""Jobs that run side by side, and say which GPUs they have."""

import signal
from typing import NamedTuple

from support.processes import await_exit

SAY = "echo has $RANK $$ $(hostname) ${CUDA_VISIBLE_DEVICES:-all} $LOCAL_RANK ${DLAUNCH_DEVICE:-none} $MASTER_PORT"
SHOW = ["sh", "-c", SAY]
HOLD = ["sh", "-c", f"{SAY}; exec sleep 600"]
SHARES = "warning: .*this job shares"


class Rank(NamedTuple):
    rank: str
    pid: str
    host: str
    visible: str
    local_rank: str
    device: str
    port: str

    @property
    def gpu(self):
        """The host, and the GPU that the rank would select there."""
        return self.host, self.device if self.visible == "all" else self.visible.split(",")[int(self.device)]


def ranks_of(job, count):
    return sorted(Rank(*line.split()) for line in job.wait_for(r"^has (.*)\n", count))


def gpus_of(job, count):
    return [rank.gpu for rank in ranks_of(job, count)]


def seen_by(job, count):
    return [f"{rank.visible} {rank.local_rank} {rank.device}" for rank in ranks_of(job, count)]


def holding(job, count):
    """The job, once its ranks run."""
    ranks_of(job, count)
    return job


def end(*jobs):
    for job in jobs:
        job.signal(signal.SIGTERM)
    return [job.finish(143) for job in jobs]


def kill_launcher(job, count):
    """Returns when the ranks are gone too."""
    pids = [int(rank.pid) for rank in ranks_of(job, count)]
    job.signal(signal.SIGKILL)
    await_exit(*pids)
