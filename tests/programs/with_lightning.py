"""An ordinary Lightning script, which learns to multiply by 3."""

import os

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, inputs):
        return torch.nn.functional.mse_loss(self.layer(inputs), 3 * inputs)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


model = Model()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    max_steps=30,
    barebones=True,
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(256, 1), batch_size=8))
os.write(1, f"trained {trainer.global_rank} of {trainer.world_size}: {model.layer.weight.item()!r}\n".encode())
