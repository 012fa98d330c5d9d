"""Ranks get the variables that release 0.1.0 gave them, with the same values. They may get more."""

import re

import pytest

from compatibility.recordings import recorded
from support.peers import DESCRIBE, described

# Each has its flags, the variables that dlaunch runs under, and a pattern for each variable of each rank.
LAUNCHES = recorded("rank-variables.json")


@pytest.mark.parametrize("name", LAUNCHES)
def test_ranks_get_the_recorded_variables(run, name):
    launch = LAUNCHES[name]
    ranks = described(run.run(*launch["flags"].split(), *DESCRIBE, env=launch["environment"]))
    for rank, own in zip(ranks, launch["each_rank"], strict=True):
        for variable, pattern in {**launch["every_rank"], **own}.items():
            assert re.fullmatch(pattern, rank["env"][variable]), f"{variable}={rank['env'][variable]}"


def test_a_restart_counts_up(run):
    script = "echo $DLAUNCH_ATTEMPT $TORCHELASTIC_RESTART_COUNT $TORCHELASTIC_MAX_RESTARTS; exit 3"
    assert run.run("--max-restarts", 2, "sh", "-c", script, code=3).lines == ["0 0 2", "1 1 2", "2 2 2"]


def test_arguments_take_the_ranks_variables(run):
    job = run.run("--nproc-per-node", 2, "echo", "${local_rank}", "%{RANK}/%{WORLD_SIZE}", "%{HOME}")
    assert job.lines == ["0 0/2 %{HOME}", "1 1/2 %{HOME}"]
