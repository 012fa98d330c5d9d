"""Jobs of a test cluster's Slurm."""

import json
import shlex
import time
from pathlib import Path

from support.peers import DESCRIBE, provided
from support.processes import await_condition


def newest_slurm():
    """The option that gives a test cluster the newest Slurm that Debian has."""
    return f"--layer={provided('DLAUNCH_TEST_NEWEST_SLURM')}"


class Batch:
    """An sbatch job, whose output is followed as it is written."""

    def __init__(self, run, cluster, options, script=None, where=None):
        self.run, self.cluster = run, cluster
        self.log = (cluster.home if where else run.folder) / f"job-{len(run.started)}.out"
        wrap = ["--wrap", script] if script else []
        path = {"PATH": f"{cluster.folder}/bin:{run.env['PATH']}"}
        words = ["sbatch", "--parsable", "--output", self.log, *shlex.split(options), *wrap]
        self.id = run.spawn(*(where or cluster.on("login")), *words, env=path).finish().out.strip()

    def text(self):
        return self.log.read_text() if self.log.exists() else ""

    def wait_for(self, text, count):
        await_condition(lambda: self.text().count(text) >= count, f"{count} x {text!r} in {self.log}")

    def update(self, settings):
        self.cluster.shell("login", f"scontrol update JobId={self.id} {settings}")

    def end_in(self, seconds):
        """Moves the time limit."""
        self.update(f"EndTime=now+{seconds}seconds")

    def await_requeue(self):
        await_condition(
            lambda: self.cluster.shell("login", f"squeue -h -j {self.id} -o %T").strip() in ("PENDING", ""), "a requeue"
        )
        assert " JobState=PENDING " in self.cluster.shell("login", f"scontrol show job {self.id}"), self

    def run_again(self):
        """Waits until it is back in the queue, and ends the pause that Slurm makes then."""
        self.await_requeue()
        # Slurm refuses a run that starts within the second in which it revoked the last one's credential.
        second = int(time.time())
        await_condition(lambda: int(time.time()) > second, "the next second")
        self.update("TimeLimit=60 StartTime=now")

    def finish(self, code=0):
        await_condition(lambda: not self.cluster.shell("login", f"squeue -h -j {self.id}"), f"the end of {self.log}")
        self.out = self.text()
        self.lines = sorted(self.out.splitlines())
        state = self.cluster.shell("login", f"scontrol show job {self.id}")
        assert code is None or f" ExitCode={code}:0" in state, self.out + state
        return self

    def __repr__(self):
        return self.text()


def record_again(run, cluster, shape):
    """Runs the commands of a shape in tests/data/slurm-environments.json, and returns it as this cluster gives it."""
    describe = shlex.join(map(str, DESCRIBE))
    for number, job in enumerate({job["submit"]: job for job in shape["jobs"]}.values()):
        steps = [f"{step['command']} {describe} >step-{index}" for index, step in enumerate(job["steps"])]
        lines = ["#!/bin/sh -e", 'cd "$(mktemp -d recorded-XXXXXX)"', f"{describe} >script", *steps]
        # A bare srun is the shape's only step too.
        submit = ["env"] if job["submit"].startswith("srun") else shlex.split(job["submit"])
        wait = ["--wait"] * (submit[0] == "sbatch")
        script = run.script(f"submitted-{number}", "\n".join(lines) + "\n")
        run.spawn(*cluster.on("login"), submit[0], *wait, *submit[1:], script).finish()

    def tasks(listing):
        found = []
        for path in map(Path, listing.read_text().split()):
            found.append(json.loads(path.read_text()))
            path.unlink()
        return sorted(found, key=lambda task: int(task["env"].get("SLURM_PROCID", 0)))

    def job_in(folder):
        steps = [{"common_env": {}, "tasks": tasks(listing)} for listing in sorted(folder.glob("step-*"))]
        return {"script": tasks(folder / "script")[0], "steps": steps}

    jobs = [job_in(folder) for folder in run.folder.glob("recorded-*")]
    assert jobs
    return {**shape, "jobs": jobs}
