"""Ways to get each JSON document of release 0.1.0, so that between them every field has a value."""

import json
import os
import signal
import sys

from compatibility.recordings import install_site
from support.attempts import ATTEMPTS, await_round
from support.peers import only_programs, stand_in_gpus
from support.processes import await_condition, await_exit, parent_of, stat_fields

DOCUMENTS = {}
TWO_NODES = ["--nnodes", 2, "--launcher", "local"]


def document(produce):
    DOCUMENTS[produce.__name__] = produce
    return produce


def fields_of(value, path="$"):
    """Each field's path and type, as in "$.ranks[].pid: int"."""
    found = {f"{path}: {'null' if value is None else type(value).__name__}"}
    if isinstance(value, dict):
        found = found.union(*(fields_of(item, f"{path}.{name}") for name, item in value.items()))
    if isinstance(value, list):
        found = found.union(*(fields_of(item, f"{path}[]") for item in value))
    return found


@document
def report_of_success(run):
    return run.report(*TWO_NODES, "true", code=0).json


@document
def report_of_an_exception(run):
    flags, one_gpu = ["--log-dir", "logs", "--tee", 3], {"CUDA_VISIBLE_DEVICES": "0"}
    program = [sys.executable, "-IS", "-c", "raise RuntimeError('CUDA out of memory')"]
    return run.report(*flags, *program, env=one_gpu, code=1).json


@document
def report_of_a_signal(run):
    return run.report("sh", "-c", "kill -ALRM $$", code=142).json


@document
def report_of_two_failures(run):
    """Both ranks die while their keeper is paused, so that neither counts as stopped by dlaunch."""
    job = run.start("--report", "report.json", "--nproc-per-node", 2, *ATTEMPTS)
    ranks = await_round([job], 2)
    keeper = parent_of(ranks[0].pid)
    os.kill(keeper, signal.SIGSTOP)
    await_condition(lambda: stat_fields(keeper)[0] == "T", "the keeper to pause")
    for rank in ranks:
        os.kill(rank.pid, signal.SIGALRM)
    await_exit(*(rank.pid for rank in ranks))
    os.kill(keeper, signal.SIGCONT)
    job.finish(3)
    return json.loads((run.folder / "report.json").read_text())


@document
def report_of_a_hang(run):
    return run.report("--hang-timeout", "100ms", "sleep", 600, env=only_programs(run, "sleep"), code=124).json


@document
def error_file(run):
    run.run("sh", "-c", "echo why >&2; exit 3", env={"TORCHELASTIC_ERROR_FILE": "error.json"}, code=3)
    return json.loads((run.folder / "error.json").read_text())


def plan(run, *flags, **options):
    return json.loads(run.run("--dry-run=json", *flags, "true", **options).out)


@document
def plan_of_one_node(run):
    return plan(run)


@document
def plan_of_a_fan_out(run):
    return plan(run, "--hosts", "a:2,b:3", "--daemon", "127.0.0.1")


@document
def plan_of_a_peer(run):
    return plan(run, "--nnodes", 2, "--node-rank", 1)


@document
def plan_of_a_task(run):
    step = {"JOB_ID": 7, "STEP_ID": 0, "PROCID": 1, "LOCALID": 1, "NODEID": 0, "STEP_NUM_TASKS": 2}
    step |= {"STEP_NODELIST": "a", "STEP_TASKS_PER_NODE": 2}
    return plan(run, env={f"SLURM_{name}": value for name, value in step.items()})


def ctl(run, *words, **options):
    return json.loads(run.ctl(*words, "--json", **options).out)


def local_job(run):
    """One rank runs, one has exited, and a spare waits."""
    flags = [*TWO_NODES, "--spares", 1, "--log-dir", "logs", "--tee", 2]
    job = run.start(*flags, *ATTEMPTS, env={**only_programs(run), "CUDA_VISIBLE_DEVICES": "0,1,2"})
    os.kill(await_round([job], 2)[1].pid, signal.SIGUSR1)

    def is_settled():
        status = ctl(run, "status", job.pid)
        return status["spares"] and status["ranks"][1]["state"] == "exited"

    await_condition(is_settled, "the spare and the exit")
    return job


@document
def jobs_here(run):
    job = local_job(run)
    listed = ctl(run, "jobs")
    return {**listed, "jobs": [entry for entry in listed["jobs"] if entry["pid"] == job.pid]}


@document
def status_here(run):
    return ctl(run, "status", local_job(run).pid)


@document
def stacks_here(run):
    return ctl(run, "stacks", local_job(run).pid)


def daemon_with_jobs(run):
    """Alice's first job has failed, and her second runs."""
    key = install_site(run) / "keys/alice.key"
    flags = ["--daemon", run.daemon("--secret-file", key).address, "--secret-file", key]
    run.run(*flags, "--rdzv-id", "failed", "false", code=1)
    await_round([run.start(*flags, "--rdzv-id", "running", *ATTEMPTS, env=only_programs(run))], 1)
    return flags


@document
def jobs_at_a_daemon(run):
    return ctl(run, "jobs", "--all", *daemon_with_jobs(run))


@document
def status_at_a_daemon(run):
    return ctl(run, "status", "running", *daemon_with_jobs(run))


@document
def status_of_an_ended_job(run):
    return ctl(run, "status", "failed", *daemon_with_jobs(run))


@document
def stacks_with_frames(run):
    stand_in = run.script("path/eu-stack", "#!/bin/sh\necho 'TID 1:'\necho '#0  0x0000000000001000 main'\n")
    job = run.start("/bin/sh", "-c", "echo ready; exec /bin/sleep 600", env={"PATH": stand_in.parent})
    job.wait_for("ready")
    return ctl(run, "stacks", job.pid)


@document
def doctor(run):
    """Its finding is that one of the stand-ins for GPUs is busy."""
    return ctl(run, "doctor", *TWO_NODES, "--network", "lo", env=stand_in_gpus("busy ok"), code=None)


@document
def log_line(run):
    daemon = run.daemon("--log-format", "json")
    run.run("--daemon", daemon.address, "true")
    return json.loads(daemon.wait_for(r"^\{.*ended with code.*\n")[0])
