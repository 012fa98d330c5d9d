"""The daemon's, the agents' and the launcher's decisions under seeded faults: see tests/simulation."""

import re

import pytest

from support.processes import FOR_TESTS, PATIENCE


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("world", "codes"),
    [([], (0, 1, 2, 124, 125, 143)), (["--launcher"], (0, 1, 2, 75, 124, 125, 129, 130, 143))],
    ids=["peers", "launcher"],
)
def test_the_invariants_hold_for_every_seed(run, world, codes):
    # Unoptimized and on a busy machine, this computes for minutes.
    outcomes = run.spawn(FOR_TESTS / "simulation", *world, "--seeds", 10000).finish(patience=10 * PATIENCE).out
    # A simulation in which nothing happens would hold them too.
    counts = {int(code): int(jobs) for jobs, code in re.findall(r"(\d+) jobs exited (\d+)", outcomes)}
    assert all(counts[code] > 50 for code in codes)


@pytest.mark.heavy
def test_two_daemons_never_lead_at_once(run):
    terms = run.spawn(FOR_TESTS / "simulation", "--election", "--seeds", 2000).finish(patience=10 * PATIENCE).out
    assert int(terms.split()[0]) > 4000


@pytest.mark.parametrize("bug", ["late-lease", "unseen-leader"])
def test_a_planted_bug_of_the_election_is_caught(run, bug):
    finding = run.spawn(FOR_TESTS / f"simulation-{bug}", "--election", "--seeds", 2000).finish(1).out
    assert re.match(r"seed \d+: two daemons lead at once", finding)


@pytest.mark.parametrize(
    ("bug", "world", "violation"),
    [
        ("early-eviction", [], "two rounds run at once|the job could have succeeded, but: lost node"),
        ("extra-restart", [], "the budget of restarts is exceeded"),
        ("second-launch", ["--launcher"], r"node \d+ is launched twice at once"),
        ("returning-agent", ["--launcher"], "one launch becomes two jobs"),
        ("late-peer", [], "one launch becomes two jobs"),
        ("no-margin", [], "two rounds run at once"),
        ("keeperless", [], r"node \d+ takes part in attempt \d+ without a keeper"),
        ("endless-wait", [], "long after the last mishap, the job neither runs nor ends"),
        ("hasty-blame", [], "a restart was spent on a node|the job could have succeeded"),
        ("early-release", [], "two rounds run at once"),
        ("unwarned-attempt", ["--launcher"], "the job runs into its time limit"),
        ("no-hold", [], "the job could have succeeded|a restart was"),
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_replays(run, bug, world, violation):
    program = FOR_TESTS / f"simulation-{bug}"
    finding = run.spawn(program, *world, "--seeds", 10000).finish(1).out
    seed = re.match(rf"seed (\d+): (?:{violation})", finding)[1]
    first, second = (run.spawn(program, *world, "--replay", seed).finish(1).out for _ in range(2))
    assert first == second and first.endswith(finding) and "daemon -> n" in first
    run.spawn(FOR_TESTS / "simulation", *world, "--replay", seed).finish()
