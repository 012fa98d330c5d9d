"""A real Flux, inside a Slurm job. No registry has a package, so these skip unless `flux` is installed, also in CI."""

import os
import shutil

import pytest

from support.peers import DESCRIBE, LISTEN, assert_all_reduced, column, described

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not shutil.which("flux"), reason="Flux is not installed")]

RESOURCES = """
[resource]
noverify = true
norestrict = true
config = [{hosts = "node01", cores = "0-1", gpus = "0-3"}, {hosts = "node02", cores = "0-1", gpus = "4-7"}]
"""


@pytest.fixture
def flux(run, slurm):
    """Starts an instance on node01 and node02, and returns how to run a command of Flux on the first."""
    run.env.update(PATH=f"{slurm.folder}/bin:{os.environ['PATH']}")
    settings = [f"--config-path={run.script('flux.toml', RESOURCES)}", "-Stbon.interface-hint=eth0"]
    srun = [*slurm.on("login"), "srun", "-N2", "-w", "node[01-02]", "--mpi=pmi2", "env", "TMPDIR=/dev/shm"]
    instance = run.spawn(*srun, "flux", "start", *settings, "sh", "-c", "echo $FLUX_URI up; exec sleep 3600")
    instance.wait_for(" up")
    run.env["FLUX_URI"] = instance.out.split()[0]
    return lambda words, *more: run.spawn(*slurm.on("node01"), "flux", *words.split(), *more)


def test_every_form_is_one_job_on_the_gpus_that_flux_granted(flux):
    for form, expected in {
        "run -N2 -n2 -g2": ["node01 0,1 0", "node01 0,1 1", "node02 4,5 0", "node02 4,5 1"],
        "run -N2 -n3 -g1": ["node01 0,1 0", "node01 0,1 1", "node02 4 0"],
        "run -N2 -n4 -g1 --taskmap=cyclic": ["node01 0,1 0", "node02 4,5 0", "node01 0,1 1", "node02 4,5 1"],
        "run -N2 -n2 -g1 -o pmi=off": ["node01 0 0", "node02 4 0"],
        "alloc -N2 -n2 -g1": ["node01 0 0", "node02 4 0"],
        "alloc -N2 -n2": ["node01 -1 0", "node02 -1 0"],
        "exec -r 0": [f"node01 0,1,2,3 {n}" for n in range(4)] + [f"node02 4,5,6,7 {n}" for n in range(4)],
    }.items():
        ranks = described(flux(form, "dlaunch", *DESCRIBE).finish())
        seen = column(ranks, "CUDA_VISIBLE_DEVICES", "LOCAL_RANK")
        assert [" ".join([rank["host"], *values]) for rank, values in zip(ranks, seen, strict=True)] == expected, form
        assert set(column(ranks, "WORLD_SIZE")) == {str(len(expected))}, form


def test_a_ranks_exit_code_is_the_jobs(flux):
    for form in ("run -N2 -n2", "run -N2 -n3", "alloc -N2 -n2"):
        job = flux(form, "dlaunch", "sh", "-c", "[ $RANK = 1 ] && exit 7; exec sleep 600").finish(7)
        assert "rank 1 on node0" in job.err


@pytest.mark.parametrize("form", ["submit -N2 -n2", "batch -N2 -n2"])
@pytest.mark.parametrize(("end", "signal"), [("cancel", "TERM"), ("job kill -s ALRM", "ALRM")])
def test_signals_reach_each_rank_once(run, slurm, flux, form, end, signal):
    script = run.script("script", f"#!/bin/sh\nexec dlaunch {' '.join(map(str, LISTEN))} {signal}=0 >>out\n")
    output = run.spawn("tail", "-F", run.script("out", ""))
    job = flux(form, script).finish().out.strip()
    output.ready(2)
    flux("job kill -s USR1", job).finish()
    output.wait_for("got USR1", 2)
    flux(end, job).finish()
    output.wait_for(f"got {signal}", 2)
    flux("job wait-event", job, "clean").finish()
    slurm.await_no_agents()
    # An instance that shuts down may also send its script HUP.
    lines = (run.folder / "out").read_text().splitlines()
    heard = sorted(line for line in lines if line.startswith("got") and "HUP" not in line)
    assert heard == [f"got {name} {rank}" for name in (signal, "USR1") for rank in (0, 1)]


def test_pytorch(flux, project):
    assert_all_reduced(3, flux("run -N2 -n3 dlaunch train").finish())
    assert_all_reduced(2, flux("alloc -N2 -n2 dlaunch train").finish())
