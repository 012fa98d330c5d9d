"""--warn-before and --requeue where there is no limit to follow. tests/cluster/test_time_limits.py has real Slurm."""

import os

import pytest

from support.peers import only_programs
from support.processes import DLAUNCH


@pytest.mark.parametrize(
    "option",
    [
        *(f"--warn-before={text}" for text in ("", "0", "10:00", "1:00:00", "USR1@60", "5m:KILL", "5m:INT", "5m:")),
        "--requeue=-1",
    ],
)
def test_bad_values_are_refused(run, option):
    assert f"{option.partition('=')[0]} takes" in run.run(option, "true", code=2).err


def test_outside_a_job_it_says_so_and_runs(run):
    job = run.run("--warn-before", "5m:USR2", "--requeue", 3, "echo", "ran")
    assert "--warn-before and --requeue can have no effect" in job.err and job.out == "ran\n"


def test_a_missing_scontrol_is_told_at_the_start(run):
    job = run.run("--standalone", "--requeue", 3, "true", env={"SLURM_JOB_ID": 7, **only_programs(run, "true")})
    assert "--requeue may not work, since scontrol is not in PATH" in job.err


@pytest.mark.parametrize(("variables", "questions"), [({}, 0), ({"DLAUNCH_WARN_BEFORE": "5m"}, 1)])
def test_only_the_outer_dlaunch_asks_the_scheduler_and_only_with_the_options(run, variables, questions):
    run.script("stand-in/scontrol", "#!/bin/sh\necho >>asked; echo JobState=RUNNING TimeLimit=UNLIMITED\n")
    env = {"SLURM_JOB_ID": 7, "PATH": f"{run.folder}/stand-in:{os.environ['PATH']}", **variables}
    job = run.run("--standalone", DLAUNCH, "true", env=env)
    assert job.err.count("this job has no time limit") == questions
    assert (run.folder / "asked").exists() == bool(questions)


@pytest.mark.parametrize("kept", [None, "{", "[]"])
def test_a_requeued_job_runs_without_its_kept_history(run, kept):
    run.script("stand-in/scontrol", "#!/bin/sh\necho JobState=RUNNING TimeLimit=UNLIMITED Restarts=1\n")
    if kept:
        run.script("user-state/dlaunch/jobs/job-7.history.json", kept)
    env = {"SLURM_JOB_ID": 7, "PATH": f"{run.folder}/stand-in:{os.environ['PATH']}"}
    first, second = (run.report("--standalone", "--requeue", 3, "true", env=env, code=0) for _ in range(2))
    assert "the job's history has only this run" in first.err and "shows its earlier runs" in second.err
    assert [[each["attempt"] for each in job.json["history"]] for job in (first, second)] == [[0], [0, 1]]


def test_a_job_is_requeued_although_the_last_question_fails_twice(run):
    stand_in = """#!/bin/sh
        echo "$1" >>asked
        case $(grep -c show asked) in 2 | 3) echo Socket timed out; exit 1 ;; esac
        echo JobState=RUNNING StartTime=1 PreemptTime=2 TimeLimit=UNLIMITED
    """
    run.script("stand-in/scontrol", stand_in)
    env = {"SLURM_JOB_ID": 7, "PATH": f"{run.folder}/stand-in:{os.environ['PATH']}"}
    run.run("--standalone", "--requeue", 3, "sh", "-c", "kill $$", env=env, code=75)
    assert (run.folder / "asked").read_text().split() == ["show"] * 4 + ["requeue"]
