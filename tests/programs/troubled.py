"""A PyTorch program that goes wrong in the way that its argument names."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

rank, size, trouble = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), sys.argv[1]


def load_index():
    signal.sigwaitinfo({signal.SIGUSR1})


def read_batch():
    os.read(os.pipe()[0], 1)


def meet_outside_the_store():
    """Returns rank 2's process. Otherwise a node that is slow to import would be the first stall."""
    folder = Path(f"met-{os.environ['DLAUNCH_JOB_ID']}-{os.environ['DLAUNCH_ATTEMPT']}")
    folder.mkdir(exist_ok=True)
    (folder / str(rank)).symlink_to(f"/proc/{os.getpid()}")
    while len(os.listdir(folder)) < size:
        time.sleep(0.01)
    return folder / "2"


def talk():
    """Keeps a slow start from being the hang."""
    while not started.wait(0.1):
        os.write(1, b"starting\n")


signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
started, talker = threading.Event(), threading.Thread(target=talk)
if trouble == "stuck":
    talker.start()
third = meet_outside_the_store()
if rank == 2 and trouble == "late":
    load_index()
if rank == 2 and trouble == "gone":
    os._exit(0)
while trouble == "gone" and third.exists():
    time.sleep(0.01)
if trouble == "own-variables":
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=os.environ["OWN_PORT"])
options = {
    "too-many": {"world_size": size + 2, "rank": rank},
    "own-port": {"world_size": size, "rank": rank, "init_method": f"tcp://127.0.0.1:{os.environ.get('OWN_PORT')}"},
    "all-rank-0": {"world_size": size, "rank": 0, "init_method": f"file://{os.getcwd()}/meeting"},
}
on_gpu = "DLAUNCH_DEVICE" in os.environ
dist.init_process_group("nccl" if on_gpu else "gloo", **options.get(trouble, {}))
if trouble == "order":
    for members in [[0, 1], [0, 1, 2, 3]][:: -1 if rank == 0 else 1]:
        dist.new_group(members)
if trouble in ("stuck", "raises"):
    dist.all_reduce(torch.ones(1, device="cuda" if on_gpu else "cpu"))
if trouble == "stuck":
    started.set()
    talker.join()
if rank == 2 and trouble == "stuck":
    read_batch()
if rank == 2 and trouble == "raises" and os.environ["DLAUNCH_ATTEMPT"] == "0":
    raise ValueError("the real cause")
total = torch.tensor([rank + 1], device="cuda" if on_gpu else "cpu")
dist.all_reduce(total)
os.write(1, f"reduced {rank} of {size}: {total.item()}\n".encode())
dist.barrier()
dist.destroy_process_group()
