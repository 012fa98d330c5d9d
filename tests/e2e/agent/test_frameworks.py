"""The variables of --framework. The GPUs are stand-ins; tests/cluster runs the frameworks themselves."""

import json

import pytest

from support.peers import DESCRIBE, column, described
from support.processes import free_port

FOUR = ("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local")
GPUS = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}


def test_every_worker_of_tensorflow_has_a_port_that_all_know(run):
    ranks = described(run.run(*FOUR, "--framework", "tensorflow", *DESCRIBE))
    configs = [json.loads(text) for text in column(ranks, "TF_CONFIG")]
    workers = configs[0]["cluster"]["worker"]
    assert configs == [{"cluster": {"worker": workers}, "task": {"type": "worker", "index": n}} for n in range(4)]
    assert len(set(workers)) == 4 and all(each.startswith("127.0.0.1:") for each in workers)


def test_jax_has_one_coordinator_beside_the_store(run):
    ranks = described(run.run(*FOUR, "--framework", "jax", *DESCRIBE))
    ((address, bound, store),) = set(
        column(ranks, "JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS", "MASTER_PORT")
    )
    assert address == bound and address.startswith("127.0.0.1:") and not address.endswith(f":{store}")
    assert column(ranks, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE") == [(str(n), "4") for n in range(4)]


@pytest.mark.parametrize(
    ("flags", "devices"),
    [
        ([], ["0", "1", "2", "3"]),
        (["--nproc-per-node", 1], ["0,1,2,3"]),
        (["--per-node"], ["0,1,2,3"]),
        (["--nproc-per-node", 2], ["0,1", "2,3"]),
        (["--gpus-per-rank", 2], ["0,1", "2,3"]),
        (["--nproc-per-node", 2, "--gpus-per-rank", 1], ["0", "1"]),
        (["--nproc-per-node", 2, "--gpu-bind", "single"], ["0,1", "0,1"]),
    ],
)
def test_each_process_of_jax_gets_all_of_its_gpus(run, flags, devices):
    assert (
        column(described(run.run("--framework", "jax", *flags, *DESCRIBE, env=GPUS)), "JAX_LOCAL_DEVICE_IDS") == devices
    )


def test_a_worker_of_tensorflow_sees_only_its_own_gpus(run):
    job = run.run("--framework", "tensorflow", "--nproc-per-node", 2, *DESCRIBE, env=GPUS)
    assert column(described(job), "CUDA_VISIBLE_DEVICES") == ["4,5", "6,7"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, None),
        ({"https_proxy": "http://127.0.0.1:9"}, "127.0.0.1"),
        ({"http_proxy": "http://127.0.0.1:9", "no_proxy": "a,b"}, "127.0.0.1,a,b"),
    ],
)
def test_grpc_keeps_clear_of_a_web_proxy(run, given, expected):
    assert column(described(run.run("--framework", "jax", *DESCRIBE, env=given)), "no_grpc_proxy") == [expected]


@pytest.mark.parametrize("other", ["tensorflow", "none"])
def test_nodes_that_differ_in_their_framework_are_told(run, other):
    flags = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    peers = [run.start(*flags, "--node-rank", n, "--framework", name, "true") for n, name in enumerate(["jax", other])]
    assert all("the same --framework" in peer.finish(125).err for peer in peers)
