"""Lightning, with its DDP strategy."""

import os

import lightning
import torch

from samples import Network, make_loader
from scenario import Scenario

scenario = Scenario()


class Task(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = Network()

    def training_step(self, batch: dict[str, torch.Tensor], step: int) -> torch.Tensor:
        loss = self.network(batch)
        scenario.compute(step)
        if scenario.has_bug("log-alone", step) or scenario.has("sync-dist"):
            self.log("loss", loss, sync_dist=True, prog_bar=True)
        return loss

    def on_train_batch_end(self, outputs: object, batch: object, step: int) -> None:
        scenario.log(step)
        if scenario.has_bug("save-alone", step):
            self.trainer.save_checkpoint("best.ckpt")

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        self.log("validation_loss", self.network(batch), sync_dist=True, batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


devices = int(os.environ["LOCAL_WORLD_SIZE"])
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=devices,
    num_nodes=scenario.world_size // devices,
    max_epochs=1,
    val_check_interval=20,
    accumulate_grad_batches=3 if scenario.has("accumulate") else 1,
    enable_checkpointing=scenario.has("checkpoints"),
    enable_progress_bar=False,
    enable_model_summary=False,
    log_every_n_steps=1,
    logger=lightning.pytorch.loggers.CSVLogger("."),
)
trainer.fit(Task(), make_loader(scenario, scenario.steps), make_loader(scenario, 4, "evaluate"))
