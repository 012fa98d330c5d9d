"""The real Job and Lifecycle under seeded crashes, delays and partitions: see tests/simulation."""

import re

import pytest

from support.processes import FOR_TESTS, PATIENCE


@pytest.mark.heavy
def test_the_invariants_hold_for_every_seed(run):
    # Unoptimized and on a busy machine, this computes for minutes.
    outcomes = run.spawn(FOR_TESTS / "simulation", "--seeds", 10000).finish(patience=10 * PATIENCE).out
    # A simulation in which nothing happens would hold them too.
    counts = {int(code): int(jobs) for jobs, code in re.findall(r"(\d+) jobs exited (\d+)", outcomes)}
    assert all(counts[code] > 50 for code in (0, 1, 2, 124, 125, 143))


@pytest.mark.parametrize(
    ("bug", "violation"),
    [("early-eviction", "two rounds run at once"), ("extra-restart", "the budget of restarts is exceeded")],
)
def test_a_planted_bug_is_caught_and_its_seed_replays(run, bug, violation):
    program = FOR_TESTS / f"simulation-{bug}"
    finding = run.spawn(program, "--seeds", 10000).finish(1).out
    seed = re.match(rf"seed (\d+): {violation}", finding)[1]
    first, second = (run.spawn(program, "--replay", seed).finish(1).out for _ in range(2))
    assert first == second and first.endswith(finding) and "daemon -> n" in first
    run.spawn(FOR_TESTS / "simulation", "--replay", seed).finish()
