"""A PyTorch loop that saves before its time limit, and resumes.

dlaunch --warn-before 5m --requeue 10 plain_loop.py --steps 1000000
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from stop_signal import StopSignal
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    stop = StopSignal()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path, default=Path("last.pt"), help="a path that every node sees")
    options = parser.parse_args()

    device = torch.device("cpu")
    if "DLAUNCH_DEVICE" in os.environ and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["DLAUNCH_DEVICE"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    model = nn.Linear(8, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    step = 0
    if options.checkpoint.exists():
        state = torch.load(options.checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]

    parallel = DistributedDataParallel(model)
    while step < options.steps and not stop.has_reached_all(device):
        step += 1
        inputs = torch.randn(64, 8, device=device)
        optimizer.zero_grad()
        nn.functional.mse_loss(parallel(inputs), inputs.sum(dim=1, keepdim=True)).backward()
        optimizer.step()
        if dist.get_rank() == 0:
            print(f"step {step}")

    if dist.get_rank() == 0:
        # The old checkpoint stays until the new one is whole.
        unfinished = options.checkpoint.with_suffix(".partial")
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, unfinished)
        unfinished.replace(options.checkpoint)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
