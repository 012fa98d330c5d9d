"""The trainers of configs/roles.toml. They publish a weight in their store, and learn from the samplers' rewards."""

import argparse
import os

import torch
import torch.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    steps = parser.parse_args().steps

    dist.init_process_group("gloo")  # Only the trainers are in it.
    rank, trainers = dist.get_rank(), dist.get_world_size()
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    samplers = int(os.environ["DLAUNCH_ROLE_SAMPLER_WORLD_SIZE"])

    weight = 0.0
    for step in range(steps):
        if rank == 0:
            store.set(f"weight/{step}", str(weight))
        rewards = [float(store.get(f"reward/{step}/{sampler}")) for sampler in range(rank, samplers, trainers)]
        total = torch.tensor([sum(rewards)], dtype=torch.float64)
        dist.all_reduce(total)
        weight += 0.5 * total.item() / samplers
    print(f"weight {weight} from {samplers} samplers and {trainers} trainers")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
