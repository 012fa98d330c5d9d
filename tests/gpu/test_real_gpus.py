"""What needs a real GPU. scripts/test-gpu runs these; one GPU is enough."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.mpi import DEBIANS
from support.peers import DESCRIBE, assert_all_reduced, column, described
from support.processes import BIN, DLAUNCHCTL

CHECK = BIN / "dlaunch-nccl-check"
# NCCL refuses two ranks on one GPU of one host, so each claims a host of its own and they talk over loopback.
SHARING = [
    "--oversubscribe",
    "-x",
    "NCCL_SOCKET_IFNAME=lo",
    "-x",
    "NCCL_IB_DISABLE=1",
    "env",
    "NCCL_HOSTID=rank%{RANK}",
]


@pytest.fixture(autouse=True)
def inherit_the_grant(run):
    run.env["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES")


def ask_nvidia_smi(fields):
    """A row for each GPU."""
    table = subprocess.check_output(["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"], text=True)
    return [line.split(", ") for line in table.splitlines()]


def test_nvml_finds_the_gpus_that_nvidia_smi_does(run):
    uuids = [uuid for (uuid,) in ask_nvidia_smi("uuid")]
    job = run.run(*DESCRIBE, env={"CUDA_VISIBLE_DEVICES": None})
    assert column(described(job), "DLAUNCH_DEVICE") == [str(index) for index in range(len(uuids))]
    for index, uuid in enumerate(uuids):
        # Only NVML can tell dlaunch that these two names are one GPU.
        job = run.run("true", env={"CUDA_VISIBLE_DEVICES": f"{index},{uuid}"}, code=125)
        assert f"GPU {uuid} is given to 2 ranks" in job.err


@pytest.mark.parametrize("mpi", DEBIANS, indirect=True)
def test_nccl_starts_through_mpi_bcast(run, mpi):
    assert_all_reduced(2, run.run("--nproc-per-node", 2, *SHARING, mpi.nccl_example(run.folder)))


@pytest.mark.parametrize("flags", [[], ["--gpu-bind", "single"]])
def test_the_nccl_check_on_every_gpu(run, flags):
    assert "all-reduce correct" in run.run(*flags, CHECK).out


@pytest.mark.parametrize("ranks_per_root", [128, 1])
def test_the_nccl_check_on_two_ranks_that_may_share_a_gpu(run, ranks_per_root):
    job = run.run("--nproc-per-node", 2, *SHARING, CHECK, "--size", "1MiB", "--ranks-per-root", ranks_per_root)
    assert "all-reduce correct on 2 ranks" in job.out


def test_a_rank_is_bound_to_the_cpus_that_the_kernel_calls_local(run):
    uuid, bus_id = ask_nvidia_smi("uuid,pci.bus_id")[0]
    local = int(Path(f"/sys/bus/pci/devices/{bus_id[-12:].lower()}/local_cpus").read_text().replace(",", ""), 16)
    allowed = sum(1 << cpu for cpu in os.sched_getaffinity(0))
    if local & allowed in (0, allowed):
        pytest.skip("needs CPUs both near to the GPU and far from it; otherwise binding changes nothing")
    job = run.run(
        "--numa-binding", "node", "grep", "Cpus_allowed:", "/proc/self/status", env={"CUDA_VISIBLE_DEVICES": uuid}
    )
    assert int(job.out.split()[1].replace(",", ""), 16) == local & allowed


def test_the_example(run):
    assert_all_reduced(2, run.run("--nproc-per-node", 2, *SHARING, BIN / "dlaunch-all-reduce"))


def test_a_rank_that_never_comes_is_named(run):
    job = run.run("--nproc-per-node", 2, *SHARING, "sh", "-c", f"[ $RANK = 1 ] || exec {CHECK} --timeout 10", code=125)
    assert "member 1 never came" in job.err


def test_the_doctor(run):
    assert json.loads(run.spawn(DLAUNCHCTL, "doctor", "--json").finish().out)["nccl"]["status"] == "passed"
