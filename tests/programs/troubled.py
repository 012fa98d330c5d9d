"""A PyTorch program that goes wrong in the way that its argument names."""

import os
import signal
import sys

import torch
import torch.distributed as dist

rank, size, trouble = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), sys.argv[1]


def load_index():
    signal.sigwaitinfo({signal.SIGUSR1})


def read_batch():
    os.read(os.pipe()[0], 1)


signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
if rank == 2 and trouble == "late":
    load_index()
if rank == 2 and trouble == "gone":
    sys.exit(0)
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
if rank == 2 and trouble == "stuck":
    read_batch()
if rank == 2 and trouble == "raises" and os.environ["DLAUNCH_ATTEMPT"] == "0":
    raise ValueError("the real cause")
total = torch.tensor([rank + 1], device="cuda" if on_gpu else "cpu")
dist.all_reduce(total)
os.write(1, f"reduced {rank} of {size}: {total.item()}\n".encode())
dist.barrier()
dist.destroy_process_group()
