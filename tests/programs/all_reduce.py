"""An ordinary PyTorch program, which knows nothing of dlaunch."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
os.write(1, f"reduced {dist.get_rank()} of {dist.get_world_size()}: {total.item()}\n".encode())
dist.barrier()
dist.destroy_process_group()
