"""Diagnosis and recovery under PyTorch's NCCL back end. One GPU is enough."""

import os

import pytest

from support.peers import assert_all_reduced, require_modules
from support.processes import PROGRAMS, ROOT

# NCCL refuses two ranks on one GPU of one host, so each claims a host of its own and they talk over loopback.
SHARED = """
import os, runpy
os.environ.update(NCCL_HOSTID="rank" + os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
runpy.run_path(%r, run_name="__main__")
"""
THREE = ("--nproc-per-node", 3, "--oversubscribe", "--preload", "torch")


@pytest.fixture(autouse=True)
def troubled(run, new_torch):
    run.env["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES")
    run.script("troubled.py", SHARED % str(PROGRAMS / "troubled.py"))


def test_a_rank_that_never_connects(run):
    job = run.start(*THREE, "--stall-warning", 5, "troubled", "late")
    job.wait_for(r"ranks 0-1 have come to the store, but not rank 2\n.*has never connected")


def test_a_hang(run):
    assert "no rank has written output" in run.run(*THREE, "--hang-timeout", 15, "troubled", "stuck", code=124).err
    assert run.survivors() == []


def test_the_rank_that_raised_is_blamed(run):
    assert run.report(*THREE, "troubled", "raises", code=1).json["cause"]["exception"] == "ValueError: the real cause"


def test_forked_ranks_use_the_gpu_in_every_attempt(run):
    job = run.run(*THREE, "--max-restarts", 1, "troubled", "raises")
    assert_all_reduced(3, job)
    assert "restart 1 of 1" in job.err and "--preload" not in job.err


def test_transformers_can_be_preloaded(run, new_torch):
    require_modules(new_torch, "transformers")
    job = run.run("--nproc-per-node", 1, "--preload", "torch,transformers", ROOT / "examples/train.py")
    assert "step 200" in job.out and "--preload" not in job.err


@pytest.mark.parametrize("call", ["torch.cuda.is_available()", "torch.ones(1).cuda()"])
def test_an_import_that_touches_cuda_is_not_forked(run, call):
    run.script("eager.py", f"import torch; {call}")
    run.script("main.py", "import eager, torch; print(torch.ones(1).cuda().item())")
    job = run.run("--nproc-per-node", 1, "--preload", "eager", "main.py")
    assert job.out == "1.0\n" and "the imports initialised CUDA" in job.err


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("torch.empty(2**42, device='cuda')", "lower the batch size"),
        ("torch.cuda.set_device(99)", "choose by LOCAL_RANK"),
        ("torch.ones(2).cuda()[torch.tensor([5]).cuda()].item()", "index or a label out of range"),
        ("dist.init_process_group('nccl'); dist.all_reduce(torch.ones(1).cuda())", "two ranks use one GPU"),
    ],
)
def test_real_messages_get_their_hints(run, code, hint):
    run.script("main.py", f"import torch, torch.distributed as dist; {code}")
    assert hint in run.report(*THREE, "main.py", code=1).json["cause"]["hint"]
