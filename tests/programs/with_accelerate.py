"""An ordinary Accelerate script, which learns to multiply by 3."""

import os

import accelerate
import torch

accelerator = accelerate.Accelerator(cpu=True)
layer = torch.nn.Linear(1, 1, bias=False)
model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=0.1))
for inputs in torch.randn(30, 8, 1):
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), 3 * inputs))
    optimizer.step()
os.write(1, f"trained {accelerator.process_index} of {accelerator.num_processes}: {layer.weight.item()!r}\n".encode())
accelerator.wait_for_everyone()
accelerator.end_training()
