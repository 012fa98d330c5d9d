"""The samplers of configs/roles.toml. They read the trainers' store, and ask the reward server."""

import argparse
import http.client
import os
import time

import torch.distributed as dist


def ask_for_reward(action: float) -> str:
    """All roles start at once, so the server may not listen yet."""
    deadline = time.monotonic() + 120
    while True:
        server = http.client.HTTPConnection(
            os.environ["DLAUNCH_ROLE_REWARD_ADDR"], int(os.environ["DLAUNCH_ROLE_REWARD_PORT"]), timeout=60
        )
        try:
            server.request("GET", f"/{action}")
            return server.getresponse().read().decode()
        except (OSError, http.client.HTTPException):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        finally:
            server.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    steps = parser.parse_args().steps

    dist.init_process_group("gloo")  # Only the samplers are in it.
    trainers = dist.TCPStore(os.environ["DLAUNCH_ROLE_TRAINER_ADDR"], int(os.environ["DLAUNCH_ROLE_TRAINER_PORT"]))
    for step in range(steps):
        weight = float(trainers.get(f"weight/{step}"))
        dist.barrier()
        trainers.set(f"reward/{step}/{dist.get_rank()}", ask_for_reward(weight))
    print(f"sampler {dist.get_rank()} of {dist.get_world_size()} is done")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
