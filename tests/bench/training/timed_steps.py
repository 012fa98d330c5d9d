"""timed_steps.py SECONDS: DDP steps of real work, beside a full Flight Recorder. Prints their mean time, and waits."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from scenario import say

RING = 2000

dist.init_process_group("gloo")
layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
model = DistributedDataParallel(torch.nn.TransformerEncoder(layer, 12), bucket_cap_mb=1)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(8, 64, 128)


def step() -> None:
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def time_steps(count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - began) / count


for _ in range(RING):
    dist.all_reduce(torch.ones(1))
steps = torch.tensor(max(1, int(float(sys.argv[1]) / time_steps(5))))
dist.broadcast(steps, 0)
say(str(os.getpid()))
say(str(time_steps(int(steps))))
signal.pause()
