"""Hugging Face's Trainer, with a tiny GPT-2."""

from typing import Any

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from samples import LENGTH, VOCABULARY, Samples
from scenario import Scenario

scenario = Scenario()


class Steps(TrainerCallback):
    def on_step_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        scenario.compute(state.global_step, accumulation)

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        step = state.global_step - 1
        scenario.log(step)
        if scenario.has_bug("evaluate-alone", step):
            trainer.evaluate()
        if scenario.has_bug("stop-alone", step):
            control.should_training_stop = True


accumulation = 2 if scenario.has("accumulate") else 1
periodic = "steps" if scenario.has("checkpoints") else "no"
arguments = TrainingArguments(
    output_dir="output",
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
    per_device_train_batch_size=1,
    per_device_eval_batch_size=1,
    gradient_accumulation_steps=accumulation,
    num_train_epochs=1,
    train_sampling_strategy="sequential",
    dataloader_num_workers=2 if scenario.has("workers") else 0,
    logging_steps=5,
    # Gloo would abort, and not hang, where that all_gather meets the one with which a rank ends its training.
    average_tokens_across_devices=not scenario.has("stop-alone"),
    eval_strategy=periodic,
    eval_steps=20,
    save_strategy=periodic,
    save_steps=20,
    disable_tqdm=True,
    report_to=[],
)
config = GPT2Config(
    vocab_size=VOCABULARY, n_positions=LENGTH, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    arguments,
    train_dataset=Samples(scenario, scenario.steps),
    eval_dataset=Samples(scenario, 4, "evaluate"),
    callbacks=[Steps()],
)
trainer.train()
trainer.accelerator.wait_for_everyone()
trainer.accelerator.end_training()
