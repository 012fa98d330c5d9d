"""The whole soak, on its cluster, against stand-ins for dlaunch that break the promises."""

import contextlib
import re
import signal
import sys
from pathlib import Path

import pytest

from soak.processes import descendants
from soak.scenario import Action, Mode, Role, make_scenario
from support.cluster import require_cluster
from support.processes import ROOT, await_condition, is_alive

NEVER_ENDS = "touch running; exec sleep 1000"
# It runs attempt 1 beside a child of attempt 0, and then again, leaves the children behind, and fails without a word.
CARELESS = """
export RANK=0 WORLD_SIZE=1 TORCHELASTIC_RESTART_COUNT=0
echo >pipes/finish
for attempt in 0 1 1; do DLAUNCH_ATTEMPT=$attempt rank.pl die 1; done
mkdir $TMPDIR/dlaunch-left
exit 125
"""


def leaves_the_launcher_alone(seed):
    scenario = make_scenario(seed)
    harmless = all(step.role == Role.KEEPER or step.action == Action.FINISH for step in scenario.steps)
    return scenario.job.mode == Mode.SSH and scenario.job.lease == 1 and harmless


SEED = next(filter(leaves_the_launcher_alone, range(100_000)))


@pytest.fixture
def soak(run):
    """Starts one run with a shell script in the place of dlaunch."""
    require_cluster(slurm=True)

    def start(script, *options):
        for name, text in {"dlaunch": script, "dlaunchctl": "", "rendezvousd": ""}.items():
            run.script(f"bin/{name}", f"#!/bin/sh\n{text}\n")
        env = {"PYTHONPATH": ROOT / "tests", "DLAUNCH_TEST_BIN": run.folder / "bin"}
        return run.spawn(sys.executable, "-m", "soak.main", "--replay", SEED, "--logs", "logs", *options, env=env)

    yield start
    for process in run.started:
        process.signal(signal.SIGTERM)  # Killed, it could not take its cluster down.
        process.finish(None)


def findings(job):
    return re.findall(r"^    ([a-z ]+): ", job.finish(1).out, re.MULTILINE)


@pytest.mark.long
def test_it_sees_an_orphan_an_overlap_a_second_run_and_a_silent_failure(run, soak):
    job = soak(CARELESS, "--patience", 30)
    assert findings(job) == ["orphan", "overlap", "second run", "silent failure", "replay"]
    assert "orphan: rank.pl (pid" in job.out and f"replay: scripts/soak --replay {SEED}\n" in job.out
    assert "dlaunch-left" in (run.folder / f"logs/seed-{SEED}-run-1.log").read_text()


def test_it_sees_a_hang(soak):
    assert findings(soak(NEVER_ENDS, "--patience", 0)) == ["hang", "replay"]


def test_it_leaves_nothing_behind_when_it_is_interrupted(soak):
    job = soak(NEVER_ENDS)

    def home_of_stand_in():
        for pid in descendants(job.pid):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cwd/running").exists():
                    return Path(f"/proc/{pid}/cwd").readlink()
        return None

    cluster = await_condition(home_of_stand_in, "the stand-in").parent
    prefix, processes = (cluster / ".testcluster").read_text().strip(), list(descendants(job.pid))
    job.signal(signal.SIGINT)
    job.finish(130)
    assert not cluster.parent.exists() and not list(Path("/run/netns").glob(f"{prefix}-*"))
    assert not list(filter(is_alive, processes))
