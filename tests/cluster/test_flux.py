"""Flux, against stand-ins: a script for `flux`, and MPICH's PMI server for Flux's. See also test_real_flux.py."""

import json
import os

import pytest

from support.peers import DESCRIBE, column, described, require
from support.processes import PROGRAMS


@pytest.fixture
def instance(run, hosts):
    """An instance of this user's on node01, node03 and node02, which hold different GPUs."""
    gpus = {"0": "0-1", "1": "4-5", "2": "2,7"}
    entries = [{"rank": rank, "children": {"core": "0-7", "gpu": ids}} for rank, ids in gpus.items()]
    run.script("instance/resource.R", json.dumps({"version": 1, "execution": {"R_lite": entries}}))
    run.script("instance/hostlist", "node01,node03,node02\n")
    run.script("instance/security.owner", f"{os.getuid()}\n")
    run.script("instance/rank", "0\n")
    run.env.update(FLUX_URI=f"local://{run.folder}/instance", PATH=f"{hosts.folder}/bin:{PROGRAMS}:{run.env['PATH']}")


@pytest.fixture
def batch(run, hosts, instance):
    variables = {"FLUX_ENCLOSING_ID": "ƒ3g47tSj", "CUDA_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "0,1"}
    return lambda *arguments: run.spawn(*hosts.on("node01"), "dlaunch", *arguments, env=variables)


@pytest.fixture
def flux_run(run, hosts, instance):
    require("mpirun.mpich")

    def start(slots, *arguments, first=""):
        task = run.script(
            "task",
            f"""#!/bin/sh
export FLUX_JOB_ID=ƒ4 FLUX_JOB_SIZE=$PMI_SIZE FLUX_JOB_NNODES={len(slots)}
export FLUX_TASK_RANK=$PMI_RANK FLUX_TASK_LOCAL_ID=$MPI_LOCALRANKID
{first}
unset MPI_LOCALRANKID MPI_LOCALNRANKS
exec dlaunch "$@"
""",
        )
        listed = ",".join(f"{host}:{count}" for host, count in slots.items())
        return run.spawn(
            *hosts.on("login"), "mpirun.mpich", "-hosts", listed, "-n", sum(slots.values()), task, *arguments
        )

    return start


def test_a_batch_script_uses_every_node_with_its_own_gpus_and_broker(batch):
    ranks = described(batch(*DESCRIBE).finish())[::2]
    assert [rank["host"] for rank in ranks] == ["node01", "node03", "node02"]
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1", "4,5", "2,7"]
    assert column(ranks[1:], "FLUX_URI", "ROCR_VISIBLE_DEVICES") == [(f"local:///broker-{n}", None) for n in (1, 2)]


def test_a_total_is_dealt_out_to_the_nodes_that_it_needs(batch):
    ranks = described(batch("-np", 3, "-N", 2, *DESCRIBE).finish())
    assert [rank["host"] for rank in ranks] == ["node01", "node01", "node03"]


def test_a_list_of_the_instances_hosts_goes_through_flux(batch):
    job = batch("--hosts", "node02:1,node03:1", "sh", "-c", "echo $RANK $CUDA_VISIBLE_DEVICES").finish()
    assert sorted(job.lines) == ["0 2,7", "1 4,5"]


def test_in_an_instance_that_flux_did_not_start_the_first_node_keeps_to_its_gpus_too(run, hosts, instance):
    ranks = described(run.spawn(*hosts.on("node01"), "dlaunch", *DESCRIBE).finish())[::2]
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == ["0,1", "4,5", "2,7"]


def test_under_flux_exec_only_the_first_broker_starts_the_job(run, batch):
    run.script("instance/rank", "1\n")
    assert "leave flux exec out" in batch("true").finish(2).err


def test_the_sites_own_instance_is_no_allocation(run, batch):
    run.script("instance/security.owner", f"{os.getuid() + 1}\n")
    assert json.loads(batch("--dry-run=json", "true").finish().out)["mode"] == "alone"


@pytest.mark.parametrize("first", ["", "unset PMI_FD"], ids=["pmi", "no pmi"])
def test_one_task_per_node_is_one_job(flux_run, first):
    job = flux_run({"node01": 1, "node02": 1}, "--nproc-per-node", 2, "dlaunch-hello", first=first)
    assert job.finish().out.count("add up to 6") == 4


def test_each_of_several_tasks_is_one_rank_and_knows_its_nodes_share(flux_run):
    # Had node02's one task gone by the average, it would warn that it is one of several that see a GPU each.
    own_gpus = "export CUDA_VISIBLE_DEVICES=$(seq -s, 0 $((MPI_LOCALNRANKS - 1)))"
    job = flux_run({"node01": 3, "node02": 1}, *DESCRIBE, first=own_gpus).finish()
    assert column(described(job), "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK") == [
        tuple(row) for row in ("0030", "1130", "2230", "3011")
    ]
    assert job.messages == ""
