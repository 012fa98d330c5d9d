"""--warn-before and --requeue under real Slurm. A test moves the job's limit once its ranks are ready."""

import copy
import json
import re
import shlex
import signal

import pytest

from support.cluster import cluster_of
from support.peers import LISTEN, provided, require_modules
from support.processes import ROOT, await_condition, signal_all
from support.slurm import Batch

LISTENER = shlex.join(map(str, LISTEN))
WARNING = 40
WARNED = f"dlaunch --warn-before {WARNING}"
LIMITED = "--time=60 --open-mode=append"
# The job's options, what stands before dlaunch, and the number of ranks.
FORMS = [
    ("-N1 --gres=gpu:2", "", 2),
    ("-N2 --gres=gpu:2", "", 4),
    ("-N2 --gres=gpu:2", "srun --kill-on-bad-exit", 4),
    ("-N2 --ntasks-per-node=2", "srun --kill-on-bad-exit", 4),
]


def requeues(job):
    return int(re.search(r"Restarts=(\d+)", job.cluster.shell("login", f"scontrol show job {job.id}"))[1])


def bring_the_warning(*jobs):
    for job in jobs:
        job.end_in(WARNING + 2)


@pytest.mark.long
def test_ranks_are_warned_once_and_the_job_is_requeued_as_often_as_asked(run, slurm):
    rank = f"sh -c '{LISTENER} USR1=0; echo went on'"
    jobs = {
        Batch(run, slurm, f"{options} {LIMITED}", f"{start} {WARNED} --requeue 1 {rank}"): ranks
        for options, start, ranks in FORMS
    }
    for turn in (1, 2):
        for job, ranks in jobs.items():
            job.wait_for("ready", turn * ranks)
        bring_the_warning(*jobs)
        for job in jobs if turn == 1 else ():
            job.run_again()
    for job, ranks in jobs.items():
        assert [job.finish(75).out.count(text) for text in ("got USR1", "went on")] == [2 * ranks] * 2, job
        assert job.out.count("sending SIGUSR1") == 2 and job.out.count("requeue 1 of 1") == 1, job
        assert job.out.count("it has been requeued 1 time, and --requeue is 1") == 1 and requeues(job) == 1, job
    slurm.await_no_agents()


@pytest.mark.long
def test_the_history_goes_on_although_slurm_empties_the_output(run, slurm):
    named = "--rdzv-id run$SLURM_JOB_ID"
    jobs = [
        Batch(
            run,
            slurm,
            "-N2 --time=60",
            f"{start} {WARNED} --requeue 1 {named} --report $SLURM_JOB_ID.json {LISTENER} USR1=0",
        )
        for start in ("", "srun")
    ]
    for job in jobs:
        job.wait_for("ready", 2)
    bring_the_warning(*jobs)
    for job in jobs:
        job.run_again()
    for job in jobs:
        job.wait_for("this job has been requeued; before that, the job has stopped before the end", 1)
        job.wait_for("ready", 2)
        listed = run.spawn(*slurm.on("node01"), slurm.dlaunchctl, "history", "--json", f"run{job.id}")
        assert [attempt["exit_code"] for attempt in json.loads(listed.finish().out)["history"]] == [75, None]
        signal_all(map(int, re.findall(r"ready \d+ (\d+)", job.text())), signal.SIGUSR1)
        assert "putting job" not in job.finish().out
        report = json.loads((run.folder / f"{job.id}.json").read_text())
        first, second = report["history"]
        assert [(each["attempt"], each["exit_code"]) for each in (first, second)] == [(0, 75), (1, 0)]
        assert second["start_ms"] == pytest.approx(first["duration_ms"] + first["lost"]["waiting_ms"], abs=5)
        kept = re.search(r"`dlaunchctl history (\S+)`", job.out)[1]
        assert json.loads(run.ctl("history", "--json", kept).out)["history"] == report["history"]


@pytest.mark.long
@pytest.mark.parametrize("start", ["", "SLURM_NO_KILL=set srun --kill-on-bad-exit=0"], ids=["launcher", "peers"])
def test_a_requeued_job_goes_without_the_node_that_it_evicted(run, slurm, start):
    rank = f"sh -c '[ $(hostname) = node02 ] && exit 7; echo on $(hostname); exec {LISTENER} USR1=0'"
    flags = "--nnodes 1:2 --rdzv-conf last_call_timeout=600 --max-restarts 1 --max-node-failures 1 --requeue 1"
    # Without the trap, a busy machine may let Slurm kill scontrol between its two requests.
    job = Batch(run, slurm, f"-N2 --no-kill -x node03 {LIMITED}", f"trap : TERM; {start} {WARNED} {flags} {rank}")
    job.wait_for("evicting node02", 1)
    await_condition(lambda: "ready" in job.text().split("evicting node02")[1], "the attempt without it")
    bring_the_warning(job)
    job.await_requeue()
    assert "its next run is to go without node02" in job.text()
    job.run_again()
    job.wait_for("on node04", 1)
    assert "ExcNodeList=node03,node02" in slurm.shell("login", f"scontrol show job {job.id}")
    slurm.shell("login", f"scancel {job.id}")
    job.finish(None)


@pytest.mark.long
def test_what_is_not_requeued(run, slurm):
    def submit(arguments, options=""):
        return Batch(run, slurm, f"-N2 {LIMITED} {options}", f"{WARNED}{arguments}")

    finished = submit(" --requeue 3 true")
    failed = submit(f" --requeue 3 {LISTENER} 0:USR1=0 1:USR1=9")
    cancelled = submit(f" --requeue 3 {LISTENER} TERM=0")
    only_warned = submit(f":USR2 {LISTENER} USR2=0")
    forbidden = submit(f" --requeue 3 --report report.json {LISTENER} USR1=0", "--no-requeue")
    waiting = [failed, cancelled, only_warned, forbidden]
    for job in waiting:
        job.wait_for("ready", 2)
    assert "--requeue will not work: Slurm does not let this job be requeued" in forbidden.text()
    bring_the_warning(*waiting)
    cancelled.wait_for("got USR1", 2)
    slurm.shell("login", f"scancel {cancelled.id}")
    for job, code in ((finished, 0), (failed, 9), (cancelled, None), (only_warned, 0), (forbidden, 75)):
        assert "putting job" not in job.finish(code).out and requeues(job) == 0, job
    assert json.loads((run.folder / "report.json").read_text())["exit_code"] == 75


@pytest.mark.long
def test_one_task_of_an_array_is_requeued_alone(run, slurm):
    rank = f"sh -c '[ \"$SLURM_RESTART_COUNT\" ] && echo resumed $SLURM_ARRAY_TASK_ID || exec {LISTENER} USR1=0 USR2=0'"
    array = Batch(run, slurm, f"--array=0-1 {LIMITED}", f"{WARNED} --requeue 1 {rank}")
    array.wait_for("ready", 2)
    # The last task has the array's own id.
    other, last = copy.copy(array), copy.copy(array)
    other.id, last.id = f"{array.id}_0", f"{array.id}_1"
    bring_the_warning(last)
    last.run_again()
    last.finish()
    slurm.shell("login", f"scancel --batch --full --signal=USR2 {other.id}")
    out = other.finish(None).out
    assert (out.count("got USR1"), re.findall("resumed .*", out), requeues(other)) == (1, ["resumed 1"], 0), out


@pytest.mark.long
def test_a_preempted_job_that_stops_in_its_grace_period_is_requeued(run, slurm_version):
    settings = [
        "PreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE",
        "PartitionName=low Nodes=ALL PriorityTier=1 GraceTime=600",
        "PartitionName=high Nodes=ALL PriorityTier=9",
    ]
    with cluster_of(2, "--slurm", *slurm_version, *(f"--setting={line}" for line in settings)) as cluster:
        rank = f"{LISTENER} TERM=0 USR1=0"
        jobs = {
            Batch(run, cluster, f"{options} -p low {LIMITED}", f"{start} {WARNED} --requeue 1 {rank}"): ranks
            for options, start, ranks in FORMS
        }
        for job, ranks in jobs.items():
            job.wait_for("ready", ranks)
        Batch(run, cluster, "-N2 --exclusive -p high", "sleep 600")
        for job in jobs:
            job.await_requeue()
            assert job.text().count("preempted; putting job") == 1, job
        run.close()


def test_a_job_without_a_limit_or_a_script_is_told_at_the_start(run, slurm):
    job = run.spawn(
        *slurm.on("login"), "srun", "-N2", slurm.dlaunch, "--warn-before=5m", "--requeue=1", "true"
    ).finish()
    assert [job.err.count(text) for text in ("has no time limit", "requeues only the jobs of sbatch")] == [1, 1], job


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param("plain_loop", marks=pytest.mark.long),
        pytest.param("with_lightning", marks=pytest.mark.full),
        pytest.param("with_transformers", marks=pytest.mark.full),
    ],
)
def test_a_recipe_resumes_with_the_step_after_its_last(run, slurm, new_torch, recipe):
    if recipe == "with_lightning":
        require_modules(new_torch, "lightning")
    if recipe == "with_transformers":
        run.env.update(PYTHON_EXEC=str(provided("DLAUNCH_TEST_TRANSFORMERS")), HF_HUB_OFFLINE="1")
    run.env["PYTHONDONTWRITEBYTECODE"] = "1"
    log = run.script("steps", "")
    # The first run would never finish, and the second has three steps left.
    script = f"""done=$(grep -c '^step ' steps)
        {WARNED} --requeue 1 {ROOT}/examples/long_run/{recipe}.py --steps $((done ? done + 3 : 10000000)) >>steps"""
    job = Batch(run, slurm, f"-N2 {LIMITED}", script)

    def steps():
        return [int(step) for step in re.findall(r"^step (\d+)$", log.read_text(), re.MULTILINE)]

    await_condition(lambda: steps() or "Traceback" in job.text(), "the first step")
    bring_the_warning(job)
    job.await_requeue()
    saved = len(steps())
    job.run_again()
    assert job.finish() and steps() == list(range(1, saved + 4)), job
