"""DistributedDataParallel in a loop of one's own."""

import contextlib

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from samples import Network, make_loader
from scenario import Scenario

scenario = Scenario()
dist.init_process_group("gloo", timeout=scenario.timeout)
metrics_group = dist.new_group() if scenario.has("metrics-group") else None
model = DistributedDataParallel(Network(), find_unused_parameters=scenario.has("find-unused"))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def evaluate() -> None:
    model.eval()
    with torch.no_grad():
        for batch in make_loader(scenario, 3, "evaluate"):
            model(batch)
    model.train()


def share_metrics(loss: torch.Tensor, step: int) -> None:
    if scenario.has_bug("other-operation", step):
        dist.broadcast(loss, scenario.rank)
    elif scenario.has("gather-loss"):
        dist.all_gather([torch.empty_like(loss) for _ in range(scenario.world_size)], loss)
    if scenario.has("metrics-group"):
        groups = [metrics_group, None]
        for group in reversed(groups) if scenario.has_bug("other-order", step) else groups:
            dist.all_reduce(loss, group=group)
    if scenario.has("count-boxes"):
        # Gloo aborts at most differences in size. These two it does not see.
        dist.all_reduce(torch.ones(0 if scenario.has_bug("no-boxes", step) else 4))
        dist.barrier()
    if scenario.has("histogram") and step % 8 == 0:
        dist.all_reduce(torch.ones((16 if scenario.has_bug("other-shape", step) else 8) << 18))
        dist.barrier()


def train() -> None:
    for step, batch in enumerate(make_loader(scenario, scenario.steps)):
        if scenario.has_bug("fewer-batches", step):
            break
        accumulates = scenario.has("accumulate") and step % 4 != 3
        with model.no_sync() if accumulates else contextlib.nullcontext():
            loss = model(batch, skip_extra_head=scenario.has_bug("unused-parameter", step))
            scenario.compute(step)
            if not scenario.has_bug("skip-backward", step):
                loss.backward()
        if not accumulates:
            optimizer.step()
            optimizer.zero_grad()
        share_metrics(loss.detach(), step)
        scenario.log(step)
        if scenario.has_bug("evaluate-alone", step):
            evaluate()
        if scenario.has("barrier"):
            dist.barrier()


train()
dist.barrier()
dist.destroy_process_group()
