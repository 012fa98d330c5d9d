"""Runs the benchmarks, prints a table for each, and after a full run draws the chart."""

import argparse

import chart
import diagnosis
import failover
import goodput
import idle
import install
import mpi
import output
import preload
import recovery
import rendezvous
import scale
import startup
import store
import watching
from programs import ROOT
from results import Comparison, as_table

BENCHMARKS = {
    module.__name__: module.measure
    for module in (startup, mpi, preload, recovery, failover, store, rendezvous, scale, output, idle, install, watching)
}
NAMES = [*BENCHMARKS, "diagnosis", "goodput"]
CHART = ROOT / "docs/benchmarks.svg"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument(
        "--cases", nargs="+", default=["*"], metavar="PATTERN", help="the cases of diagnosis to run, such as 'fsdp-*'"
    )
    parser.add_argument("--minutes", type=float, default=10, help="how long each run of goodput lasts")
    arguments = parser.parse_args()
    names = arguments.names
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(NAMES)}")

    charted: list[Comparison] = []
    for name in names or NAMES:
        if name == "diagnosis":  # It is a score, and has no peer.
            print(f"## Diagnosis\n\n{diagnosis.score(arguments.cases)}\n", flush=True)
            continue
        if name == "goodput":
            print(f"## Goodput\n\n{goodput.compare(60 * arguments.minutes)}\n", flush=True)
            continue
        comparisons = BENCHMARKS[name]()
        print(f"## {name.capitalize()}\n\n{as_table(comparisons)}\n", flush=True)
        charted += [comparison for comparison in comparisons if "dlaunch" in comparison.samples]
    if not names:
        CHART.write_text(chart.draw(charted))
        print(f"The chart is in {CHART}")


if __name__ == "__main__":
    main()
