"""DDP that saves after every step and resumes. A sleep stands in for the time that a GPU would take."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEP_SECONDS = 0.2


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())


def main(checkpoint: Path) -> None:
    dist.init_process_group("gloo")
    say(f"up {dist.get_rank()} {os.getpid()}")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    step = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]

    parallel = DistributedDataParallel(model)
    unfinished = checkpoint.with_suffix(".partial")
    while True:
        inputs = torch.randn(32, 64, generator=torch.Generator().manual_seed(step * 100 + dist.get_rank()))
        loss = nn.functional.mse_loss(parallel(inputs), inputs.sin().mean(dim=1, keepdim=True))
        time.sleep(STEP_SECONDS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if dist.get_rank() == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, unfinished)
            unfinished.replace(checkpoint)
            say(f"saved {step}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
