"""held_up.py TROUBLE [TIMEOUT]: after a few all-reduces, rank 2 (or the last) runs into a trouble of that name.

A rank that waits for a file goes on when `go` is made. TIMEOUT, in seconds, is for the collectives after the start.
"""

import ctypes
import datetime
import itertools
import os
import pathlib
import signal
import sys
import time

import torch
import torch.distributed as dist

# In PyTorch 2.8 Gloo keeps the timeout that it began with, which must then also do for a start on a busy machine.
is_fixed = len(sys.argv) > 2 and torch.__version__.startswith("2.8.")
dist.init_process_group("gloo", **{"timeout": datetime.timedelta(seconds=4 * float(sys.argv[2]))} if is_fixed else {})
rank, size = dist.get_rank(), dist.get_world_size()
odd = min(2, size - 1)
trouble = sys.argv[1]
everybody = dist.new_group()
pair = dist.new_group([odd - 1, odd])
gradient = torch.ones(16)
for _ in range(3):
    dist.all_reduce(gradient)
dist.barrier()
if len(sys.argv) > 2:
    for group in (None, everybody, pair) if rank in (odd - 1, odd) else (None, everybody):
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=float(sys.argv[2])), group)


def read_batch(file="go"):
    while not os.path.exists(file):
        time.sleep(0.05)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        read_batch()
        return index


def load():
    for _ in torch.utils.data.DataLoader(Samples(), num_workers=2):
        pass


def hold_the_gil():
    ctypes.PyDLL(None).sleep(600)


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def share_loss():
    dist.broadcast(gradient, 0)


def use_other_group():
    dist.all_reduce(gradient, group=everybody)


def reduce_more():
    dist.all_reduce(torch.ones(1600))


def reduce_less():
    dist.all_reduce(torch.ones(1))


def step():
    dist.all_reduce(gradient)


TROUBLES = {
    "stuck": read_batch,
    "loader": load,
    "gil": hold_the_gil,
    "stopped": stop,
    "operation": share_loss,
    "group": use_other_group,
    "size": reduce_more,
    "smaller": reduce_less,
    "chain": read_batch,
    "message": read_batch,
}

if trouble in ("slow", "uneven"):
    for number in itertools.count():
        # All ranks must agree on when to end.
        done = torch.tensor([float(os.path.exists("go"))] * 16)
        is_late = rank == (odd if trouble == "slow" else number % size) and not os.path.exists("recovered")
        time.sleep(0.4 if is_late else 0.02)
        dist.all_reduce(done)
        if rank == 0:
            print(f"step {number}")
        if done[0]:
            break
    if trouble == "uneven":
        os.write(1, b"pausing\n")
        read_batch("resume")
        step()
else:
    if trouble in ("size", "smaller"):
        # Gloo aborts a rank at once. One that was still in the barrier would die of that, and be no witness.
        pathlib.Path(f"ready-{rank}").touch()
        for other in range(size):
            read_batch(f"ready-{other}")
    if rank == odd:
        TROUBLES[trouble]()
    if trouble == "chain" and rank in (odd - 1, odd):
        dist.all_reduce(gradient, group=pair)
    if trouble == "message":
        if rank > odd:
            dist.recv(gradient, rank - 1)
        if odd <= rank < size - 1:
            dist.send(gradient, rank + 1)
    step()
while os.path.exists("stay"):
    time.sleep(0.05)
print(f"finished {rank}")
dist.destroy_process_group()
