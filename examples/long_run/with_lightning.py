"""Lightning training that saves before its time limit, and resumes.

dlaunch --warn-before 5m --requeue 10 with_lightning.py --steps 1000000
"""

import argparse
import os
from pathlib import Path

import lightning
import torch
from stop_signal import StopSignal


class SaveAndStop(lightning.Callback):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stop = StopSignal()

    def on_train_start(self, *_: object) -> None:
        self.stop.listen()  # Lightning has added a handler for TERM, which stops without saving.

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: object) -> None:
        if self.stop.has_reached_all(trainer.strategy.root_device) or trainer.global_step == trainer.max_steps:
            trainer.save_checkpoint(self.path)
            trainer.should_stop = True


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.global_rank == 0:
            print(f"step {self.global_step + 1}")
        return torch.nn.functional.mse_loss(self.layer(inputs), inputs.sum(dim=1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path, default=Path("last.ckpt"), help="a path that every node sees")
    options = parser.parse_args()

    trainer = lightning.Trainer(
        strategy="ddp",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
        max_steps=options.steps,
        callbacks=[SaveAndStop(options.checkpoint)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        logger=False,
    )
    batches = torch.utils.data.DataLoader(torch.randn(4096, 8), batch_size=64)
    trainer.fit(Model(), batches, ckpt_path=options.checkpoint if options.checkpoint.exists() else None)


if __name__ == "__main__":
    main()
