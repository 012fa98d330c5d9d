"""FSDP2, with fully_shard: over all ranks, or over pairs that are replicas of each other."""

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import save
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from samples import Network, make_loader
from scenario import Scenario

scenario = Scenario()
dist.init_process_group("gloo", timeout=scenario.timeout)
if scenario.has("hybrid"):
    mesh = init_device_mesh("cpu", (scenario.world_size // 2, 2), mesh_dim_names=("replicate", "shard"))
else:
    mesh = init_device_mesh("cpu", (scenario.world_size,))
model = Network()
for module in [*model.blocks, model]:
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step, batch in enumerate(make_loader(scenario, scenario.steps)):
    if scenario.has_bug("fewer-batches", step):
        break
    loss = model(batch)
    scenario.compute(step)
    loss.backward()
    if scenario.has_bug("clip-alone", step):
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor()
    optimizer.step()
    optimizer.zero_grad()
    scenario.log(step)
    if scenario.has_bug("save-alone", step):
        torch.save(get_model_state_dict(model, options=StateDictOptions(full_state_dict=True)), "model.pt")
    if scenario.has("checkpoints") and step % 20 == 19:
        save(get_model_state_dict(model), checkpoint_id=f"checkpoint-{step}")
    if scenario.has("barrier"):
        dist.barrier()
dist.barrier()
dist.destroy_process_group()
