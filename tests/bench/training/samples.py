"""A data set of made-up tokens."""

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from scenario import Scenario

VOCABULARY, LENGTH = 32, 8


class Samples(Dataset):
    """One for each rank and step, in order."""

    def __init__(self, scenario: Scenario, steps: int, place: str = "load") -> None:
        self.scenario, self.steps, self.place = scenario, steps, place

    def __len__(self) -> int:
        return self.steps * self.scenario.world_size

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        self.scenario.reach(self.place, index // self.scenario.world_size)
        tokens = torch.randint(VOCABULARY, (LENGTH,))
        return {"input_ids": tokens, "labels": tokens}


def make_loader(scenario: Scenario, steps: int, place: str = "load") -> DataLoader:
    samples = Samples(scenario, steps, place)
    sampler = DistributedSampler(samples, scenario.world_size, scenario.rank, shuffle=False)
    return DataLoader(samples, sampler=sampler, num_workers=2 if scenario.has("workers") else 0)


class Network(torch.nn.Module):
    """A tiny language model, with a head that a batch may skip."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, width)
        self.blocks = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(2))
        self.norm = torch.nn.BatchNorm1d(width)
        self.head = torch.nn.Linear(width, VOCABULARY)
        self.extra_head = torch.nn.Linear(width, 1)

    def forward(self, batch: dict[str, torch.Tensor], skip_extra_head: bool = False) -> torch.Tensor:
        hidden = self.embedding(batch["input_ids"].flatten())
        for block in self.blocks:
            hidden = block(hidden).relu()
        hidden = self.norm(hidden)
        loss = torch.nn.functional.cross_entropy(self.head(hidden), batch["labels"].flatten())
        return loss if skip_extra_head else loss + self.extra_head(hidden).square().mean()
