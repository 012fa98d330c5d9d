"""Data-parallel training that resumes from its last checkpoint, on GPUs if there are any.

dlaunch --max-restarts 3 examples/train.py --checkpoint run.pt
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def batch(step: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Made-up data that depends only on the step and the rank, so that a resumed run sees what it would have."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(64, 8, generator=generator)
    return inputs.to(device), inputs.sin().sum(dim=1, keepdim=True).to(device)


def save(path: Path, state: dict[str, object]) -> None:
    """A rank can die at any moment, so the old checkpoint stays until the new one is whole."""
    unfinished = path.with_name(path.name + ".partial")
    torch.save(state, unfinished)
    unfinished.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"), help="a path that every node sees")
    options = parser.parse_args()

    device = torch.device("cpu")
    if "DLAUNCH_DEVICE" in os.environ and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["DLAUNCH_DEVICE"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_first = dist.get_rank() == 0

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    done = 0
    if options.checkpoint.exists():
        state = torch.load(options.checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        if is_first:
            print(f"resuming after step {done}")

    parallel = DistributedDataParallel(model)
    for step in range(done + 1, options.steps + 1):
        inputs, targets = batch(step, device)
        loss = nn.functional.mse_loss(parallel(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if is_first and (step % options.save_every == 0 or step == options.steps):
            save(options.checkpoint, {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step})
            print(f"step {step}: loss {loss.item():.6f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
