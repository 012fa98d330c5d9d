"""Job files with roles."""

import json
import shutil

from support.processes import ROOT

# Each rank says where it is.
SAY = 'echo "has $ROLE_NAME $RANK/$WORLD_SIZE $(hostname) ${CUDA_VISIBLE_DEVICES-all}"'
SHOW = ["sh", "-c", SAY]
HOLD = ["sh", "-c", "echo ready $ROLE_NAME $RANK $$; exec sleep 600"]


def job_file(run, top=None, **roles):
    """Writes a job file, and returns the words that name it. JSON's values are TOML's too."""

    def keys(table):
        return "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in table.items())

    tables = "".join(f"[roles.{name}]\n{keys(table)}" for name, table in roles.items())
    return ["--job", run.script(f"job-{len(run.started)}.toml", keys(top or {}) + tables, 0o644)]


def shell(script, **options):
    return {"command": ["sh", "-c", script], **options}


def held_pids(job, count):
    """The pids of ranks that run HOLD, by role and rank."""
    return {(role, int(rank)): int(pid) for role, rank, pid in job.wait_for(r"ready (\S+) (\d+) (\d+)\n", count)}


def example(run):
    """Puts the example's files where its commands look for them, and returns the words that name it."""
    shutil.copytree(ROOT / "examples/roles", run.folder / "examples/roles")
    return ["--job", ROOT / "configs/roles.toml"]


def assert_example_learnt(job):
    assert job.out.count("] weight 0.875 from 2 samplers and 2 trainers\n") == 2, job
    assert all(f"] sampler {rank} of 2 is done\n" in job.out for rank in range(2)), job
