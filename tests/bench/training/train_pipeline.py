"""torch.distributed.pipelining on a DeviceMesh: two replicas of a pipeline, or one deep pipeline."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from scenario import Scenario

WIDTH, MICROBATCHES = 16, 4

scenario = Scenario()
dist.init_process_group("gloo", timeout=scenario.timeout)
replicas = 1 if scenario.has("deep") else 2
depth = scenario.world_size // replicas
mesh = init_device_mesh("cpu", (depth, replicas), mesh_dim_names=("stage", "replica"))
index = mesh.get_local_rank("stage")
is_last = index == depth - 1


class Layers(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.step = -1  # The pipeline first runs it to learn the shapes.

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        if self.step >= 0:
            # The last stage also has the output layer and the loss.
            weight = 1.5 if is_last and scenario.has("uneven-stages") else 1
            scenario.compute(self.step, weight / (MICROBATCHES + depth - 1))
        return self.linear(hidden).tanh()


def average_loss(losses: list[torch.Tensor], step: int) -> None:
    loss = torch.stack(losses).mean().detach()
    dist.all_reduce(loss, group=None if scenario.has_bug("other-group", step) else mesh.get_group("replica"))


layers = Layers()
stage = PipelineStage(layers, index, depth, torch.device("cpu"), group=mesh.get_group("stage"))
schedule = (ScheduleGPipe if scenario.has("gpipe") else Schedule1F1B)(
    stage, MICROBATCHES, loss_fn=torch.nn.functional.mse_loss
)
optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)

for step in range(scenario.steps):
    scenario.reach("load", step)
    batch = torch.randn(MICROBATCHES, WIDTH)
    losses: list[torch.Tensor] = []
    layers.step = step if step else -1
    schedule.step(*([batch] if index == 0 else []), target=batch if is_last else None, losses=losses)
    scenario.reach("optimize", step)
    if replicas > 1:
        for parameter in layers.parameters():
            dist.all_reduce(parameter.grad, group=mesh.get_group("replica"))
        if is_last:
            average_loss(losses, step)
    if scenario.has("clip"):
        dist.all_reduce(layers.linear.weight.grad.square().sum(), group=mesh.get_group("stage"))
    optimizer.step()
    optimizer.zero_grad()
    scenario.log(step)
dist.barrier()
dist.destroy_process_group()
