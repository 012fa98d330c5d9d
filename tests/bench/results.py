"""What a benchmark finds, and the table of it."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Comparison:
    """One workload's samples by contestant, where less is better. The first is dlaunch as people use it."""

    workload: str
    unit: str
    peer: str | None = None
    samples: dict[str, list[float]] = field(default_factory=dict)
    note: str = ""

    def add(self, contestant: str, *samples: float) -> None:
        self.samples.setdefault(contestant, []).extend(samples)

    def median(self, contestant: str = "dlaunch") -> float:
        return statistics.median(self.samples[contestant])

    def ratio(self, contestant: str = "dlaunch") -> float | None:
        return self.median(contestant) / self.median(self.peer) if self.peer else None


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def as_table(comparisons: list[Comparison]) -> str:
    lines = ["| Workload | Run by | Median | Quartiles | Ratio |", "|---|---|---|---|---|"]
    for comparison in comparisons:
        for place, (name, samples) in enumerate(comparison.samples.items()):
            low, median, high = map(figure, statistics.quantiles(samples, method="inclusive"))
            ratio = comparison.ratio(name)
            cells = [
                comparison.workload if place == 0 else "",
                name,
                f"{median} {comparison.unit}",
                f"{low} to {high}",
                "" if ratio is None or name == comparison.peer else f"{ratio:.{2 if ratio >= 0.1 else 3}f}",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    notes = [comparison.note for comparison in comparisons if comparison.note]
    return "\n".join([*lines, *([""] if notes else []), *notes])
