"""Verdicts and evidence with the real NCCL and NVML. One GPU is enough, except where a test says otherwise."""

import json
import os
import subprocess

import pytest

from support.peers import require
from support.processes import FOR_TESTS, free_port

# NCCL refuses two ranks on one GPU of one host, so each claims a host of its own and they talk over loopback.
THREE = ("--nproc-per-node", 3, "--oversubscribe", "-x", "NCCL_SOCKET_IFNAME=lo", "-x", "NCCL_IB_DISABLE=1")
OWN_HOST = ("env", "NCCL_HOSTID=rank%{RANK}")
WARN = ("--stall-warning", 10)
RANK_2 = r"rank 2 \(\S+, pid \d+\)"

START = """
import os, sys, time, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
gradient = torch.ones(16, device="cuda")
for _ in range(3):
    dist.broadcast(gradient, 0)
    dist.all_reduce(gradient)
torch.cuda.synchronize()
"""

HELD_UP = """
if dist.get_rank() == 2:
    time.sleep(600) if sys.argv[1] == "missing" else dist.broadcast(gradient, 0)
dist.all_reduce(gradient)
torch.cuda.synchronize()
time.sleep(600)
"""

# The hook reads the ring during the capture, and finds there a collective that waits behind a long kernel.
CAPTURES = """
torch.cuda._sleep(10**10)
work = dist.all_reduce(gradient, async_op=True)
graph = torch.cuda.CUDAGraph()
with torch.cuda.stream(torch.cuda.Stream()):
    graph.capture_begin()
    gradient.fill_(7)
    time.sleep(8)
    graph.capture_end()
work.wait()
graph.replay()
print("replayed", int(gradient[0]))
dist.destroy_process_group()
"""

ON_GPU_1 = """
import ctypes
for _ in range(200):
    torch.cuda._sleep(10**8)
    dist.all_reduce(gradient)
torch.cuda.synchronize()
flags, is_active = ctypes.c_uint(), ctypes.c_int()
assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active)) == 0
print("contexts on GPU 0:", is_active.value)
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def inherit_the_grant(run):
    run.env["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    run.env["NCCL_RAS_ADDR"] = f"127.0.0.1:{free_port()}"


@pytest.mark.parametrize("trouble", ["missing", "astray"])
def test_ras_names_the_rank_of_a_program_without_pytorch(run, trouble):
    """It needs NCCL 2.28.7 or later."""
    job = run.start(*THREE, *WARN, *OWN_HOST, FOR_TESTS / "nccl_held_up", trouble)
    job.wait_for(rf"collectives have stood still .*: {RANK_2} is {trouble}")


@pytest.mark.parametrize("trouble", ["missing", "astray"])
def test_the_flight_recorder_names_the_rank(run, new_torch, trouble):
    job = run.start(*THREE, *WARN, *OWN_HOST, new_torch, run.script("main.py", START + HELD_UP), trouble)
    job.wait_for(rf"{RANK_2} is {trouble}.* collective 7 \(all_reduce of Float\[16\]\)")


def test_watching_does_not_spoil_the_capture_of_a_graph(run, new_torch):
    job = run.run("--nproc-per-node", 1, run.script("main.py", START + CAPTURES))
    assert "replayed 7" in job.out and "Failed to update state" not in job.err


def test_watching_creates_no_context_on_gpu_0(run, new_torch):
    require("nvidia-smi")
    if len(subprocess.check_output(["nvidia-smi", "-L"]).splitlines()) < 2:
        pytest.skip("needs two GPUs")
    program = run.script("main.py", START.replace('int(os.environ["LOCAL_RANK"])', "1") + ON_GPU_1)
    job = run.run("--nproc-per-node", 1, "--gpu-bind", "none", "env", "LOCAL_RANK=1", new_torch, program)
    assert "contexts on GPU 0: 0" in job.out


def test_nvml_shows_nothing_amiss_with_a_healthy_gpu(run):
    job = run.start("--nproc-per-node", 1, "sh", "-c", "echo ready 0 $$; exec sleep 600")
    job.ready(1)
    assert json.loads(run.ctl("stacks", "--json", job.pid).out)["evidence"] == []
