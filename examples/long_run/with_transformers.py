"""Hugging Face's Trainer, which saves before its time limit, and resumes.

dlaunch --warn-before 5m --requeue 10 with_transformers.py --steps 1000000
"""

import argparse
from pathlib import Path

import torch
from stop_signal import StopSignal
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class SaveAndStop(TrainerCallback):
    def __init__(self) -> None:
        self.stop = StopSignal()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if state.is_world_process_zero:
            print(f"step {state.global_step}")
        if self.stop.has_reached_all(args.device):
            control.should_save = control.should_training_stop = True


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.mse_loss(self.layer(inputs), inputs.sum(dim=1, keepdim=True))}


def main() -> None:
    save_and_stop = SaveAndStop()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"), help="a folder that every node sees")
    options = parser.parse_args()
    options.checkpoints.mkdir(exist_ok=True)

    arguments = TrainingArguments(
        output_dir=str(options.checkpoints),
        max_steps=options.steps,
        save_total_limit=2,
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
        report_to="none",
    )
    samples = [{"inputs": inputs} for inputs in torch.randn(4096, 8)]
    trainer = Trainer(Model(), arguments, train_dataset=samples, callbacks=[save_and_stop])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(options.checkpoints))


if __name__ == "__main__":
    main()
