"""Runs real jobs under seeded faults, on test clusters side by side, and checks that each keeps dlaunch's promises."""

import argparse
import itertools
import math
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from soak.checks import check
from soak.cluster import PATIENCE, cluster_with, copy_programs
from soak.interrupts import exit_at_first_signal
from soak.processes import stop_with_parent
from soak.record import Fault, Record
from soak.run import play
from soak.scenario import Mode, Scenario, make_scenario

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Tally:
    modes: Counter[str]
    faults: int = 0
    failed_runs: int = 0
    failed_workers: int = 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    add = parser.add_argument
    add("--runs", type=int, metavar="N", help="how many runs (100, or no limit with --seconds)")
    add("--seconds", type=float, metavar="S", help="start no run after this long")
    add("--first-seed", type=int, default=0, metavar="SEED", help="where the seeds begin (0)")
    add("--replay", type=int, metavar="SEED", help="run this seed, once or --runs times, and keep its timeline")
    add("--mode", type=Mode, choices=list(Mode), action="append", help="skip the seeds of other modes; repeatable")
    clusters = min(6 * len(os.sched_getaffinity(0)), 48)  # A run spends nine tenths of its time waiting.
    add("--parallel", type=int, default=clusters, metavar="P", help="clusters (6 a core, and at most 48)")
    add("--patience", type=float, default=PATIENCE, metavar="S", help="a hang is this long past all timeouts (180)")
    add("--strict", action="store_true", help="demand success also under short leases; needs a quiet machine")
    add("--logs", type=Path, default=ROOT / "build/soak", metavar="DIR", help="where timelines go (build/soak)")
    options = parser.parse_args()
    if options.parallel < 1 or (options.runs is not None and options.runs < 1):
        parser.error("--runs and --parallel must be at least 1")
    if options.runs is None and options.seconds is None:
        options.runs = 100 if options.replay is None else 1
    if os.geteuid() != 0:
        parser.error("making the test cluster needs root; the jobs themselves run as an ordinary user")
    return options


def choose_scenarios(options: argparse.Namespace) -> Iterator[Scenario]:
    if options.replay is not None:
        scenarios: Iterator[Scenario] = itertools.repeat(make_scenario(options.replay))
    else:
        every = map(make_scenario, itertools.count(options.first_seed))
        scenarios = (each for each in every if each.job.mode in (options.mode or list(Mode)))
    end = time.monotonic() + (options.seconds or math.inf)
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.islice(scenarios, options.runs))


def work(programs: Path, patience: float, link: Connection) -> None:
    """A worker: sends None when its cluster is up, and then a record for each scenario, until it is sent None."""
    os.setsid()  # Ctrl-C goes to the main process alone, which ends each worker once.
    stop_with_parent()
    with cluster_with(programs) as cluster:
        link.send(None)
        while scenario := link.recv():
            link.send(play(scenario, cluster, patience))


def report(record: Record, options: argparse.Namespace, tally: Tally) -> None:
    scenario, findings = record.scenario, check(record, options.strict)
    tally.modes[scenario.job.mode] += 1
    tally.faults += len(record.all(Fault))
    tally.failed_runs += bool(findings)
    if findings or options.replay is not None:
        options.logs.mkdir(parents=True, exist_ok=True)
        path = options.logs / f"seed-{scenario.seed}-run-{tally.modes.total()}.log"
        heading = [*findings, scenario.job, f"survivable: {scenario.survivable}", *scenario.steps]
        path.write_text("".join(f"{line}\n" for line in heading) + "\n" + record.timeline())
        print(f"seed {scenario.seed} ({scenario.job.mode}) {'FAILED' if findings else 'passed'}; timeline in {path}")
    for finding in findings:
        print(f"    {finding}")
    if findings:
        print(f"    replay: scripts/soak --replay {scenario.seed}{' --strict' * options.strict}")
    if tally.modes.total() % 100 == 0:
        print(f"{tally.modes.total()} runs, {tally.failed_runs} failed")


def share_out(links: list[Connection], options: argparse.Namespace) -> Tally:
    """Gives each worker its next scenario. The clock of --seconds starts with the first."""
    tally = Tally(Counter())
    multiprocessing.connection.wait(links)
    scenarios = choose_scenarios(options)
    busy: dict[Connection, Scenario | None] = dict.fromkeys(links)
    while busy:
        ready = multiprocessing.connection.wait(busy)
        for link in [link for link in busy if link in ready]:
            try:
                record = link.recv()
            except EOFError:
                lost = busy.pop(link)
                print(f"a worker failed, {f'at seed {lost.seed}' if lost else 'while making its cluster'}")
                tally.failed_workers += 1
                continue
            if record:
                report(record, options, tally)
            busy[link] = next(scenarios, None)
            link.send(busy[link])
            if not busy[link]:
                del busy[link]
    return tally


def soak(programs: Path, options: argparse.Namespace) -> Tally:
    links, workers = [], []
    try:
        for _ in range(min(options.parallel, options.runs or options.parallel)):
            ours, theirs = multiprocessing.Pipe()
            workers.append(multiprocessing.Process(target=work, args=(programs, options.patience, theirs)))
            workers[-1].start()
            theirs.close()
            links.append(ours)
        return share_out(links, options)
    except BaseException:
        for worker in workers:
            worker.terminate()
        raise
    finally:
        for worker in workers:
            worker.join()


def main() -> int:
    options = parse_options()
    os.umask(0o022)
    exit_at_first_signal()
    with tempfile.TemporaryDirectory(prefix="soak-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        programs = Path(folder) / "bin"
        copy_programs(Path(os.environ.get("DLAUNCH_TEST_BIN", ROOT / "build/bin")), programs)
        tally = soak(programs, options)
    times = os.times()
    print(
        f"soak: {tally.modes.total()} runs with {tally.faults} faults, {tally.failed_runs} failed"
        f" ({', '.join(f'{count} {mode}' for mode, count in sorted(tally.modes.items()))});"
        f" {times.children_user + times.children_system:.0f} s of CPU"
    )
    return 1 if tally.failed_runs or tally.failed_workers else 0


if __name__ == "__main__":
    sys.exit(main())
