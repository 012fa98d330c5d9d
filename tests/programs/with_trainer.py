"""Learns y = 3x with Hugging Face's Trainer, from data that differs between the ranks."""

import tempfile

import torch
from transformers import Trainer, TrainingArguments


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x, labels):
        return {"loss": ((self.weight * x - labels) ** 2).mean()}


data = [{"x": x, "labels": 3 * x} for x in torch.linspace(0.5, 1.5, 256)]
with tempfile.TemporaryDirectory() as folder:
    quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "logging_strategy": "no"}
    steps = {"max_steps": 30, "optim": "sgd", "learning_rate": 0.3, "max_grad_norm": 0}
    options = TrainingArguments(folder, use_cpu=True, **quiet, **steps)
    model = Line()
    Trainer(model, options, train_dataset=data).train()
print(f"trained {options.process_index} of {options.world_size}: {model.weight.item()}")
torch.distributed.destroy_process_group()
