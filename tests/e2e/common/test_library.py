"""libdlaunch, its NCCL bootstrap as far as that goes without a GPU, and the examples."""

import json
import os
import re

import pytest

from support.peers import built_with_nccl, stand_in_gpus
from support.processes import BIN, DLAUNCHCTL, FOR_TESTS, HELLO, ROOT, SANITIZERS, SHORT_TIMEOUT


@pytest.fixture
def bootstrap(run):
    program = built_with_nccl(FOR_TESTS / "nccl_bootstrap_rank")

    def start(ranks, *arguments, code=0):
        env = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(ranks))), "NCCL_SOCKET_IFNAME": "lo"}
        return run.run("-q", program, *arguments, env=env, code=code)

    return start


@pytest.mark.parametrize(("ranks_per_root", "roots"), [(128, [0]), (3, [0, 3, 5]), (1, list(range(7)))])
def test_every_rank_gets_the_roots_real_ids_in_order(bootstrap, ranks_per_root, roots):
    said = {}
    for rank, what, *values in map(str.split, bootstrap(7, ranks_per_root, 600_000).out.splitlines()):
        said.setdefault(what, {}).setdefault(int(rank), []).append(values)

    assert said["device"] == {rank: [[str(rank)]] * 2 for rank in range(7)}
    assert sorted(said["made"]) == roots
    calls = [["7", *(said["made"][root][call][0] for root in roots)] for call in range(2)]
    assert said["init"] == dict.fromkeys(range(7), calls)
    ids = calls[0][1:] + calls[1][1:]
    assert len(set(ids)) == len(ids) and {len(bytes.fromhex(text)) for text in ids} == {128}


@pytest.mark.parametrize(
    ("misbehaviour", "message"),
    [
        ("absent", "member 1 never came"),
        ("frozen", "rank 1 never came"),
        ("slow", "but rank 1 did not finish"),
    ],
)
def test_a_deadline_aborts_and_names_the_rank(bootstrap, misbehaviour, message):
    job = bootstrap(3, 128, 2 * SHORT_TIMEOUT * 1000, misbehaviour, code=125)
    assert message in job.err and "aborted" in job.out


@pytest.mark.parametrize(("in_file", "in_variable", "warnings"), [(0, 1, 2), (1, None, 2), (1, 0, 0)])
def test_a_setting_that_defeats_the_deadline_earns_a_warning(run, bootstrap, in_file, in_variable, warnings):
    run.env["NCCL_CONF_FILE"] = run.script("nccl.conf", f"NCCL_COMM_BLOCKING={in_file}\n")
    run.env["NCCL_COMM_BLOCKING"] = in_variable
    # The program makes two communicators.
    assert bootstrap(2, 1, 600_000).err.count("warning: with NCCL_COMM_BLOCKING=1") == warnings


@pytest.mark.parametrize(("minor", "taken"), [(9, False), (22, False), (23, True)])
def test_the_build_leaves_out_an_nccl_that_is_too_old(run, minor, taken):
    # Stand-ins for NCCL's files.
    header = run.script("nccl/nccl.h", f"#define NCCL_MAJOR 2\n#define NCCL_MINOR {minor}\n#define NCCL_PATCH 3\n")
    run.script(
        "CMakeLists.txt",
        f"""cmake_minimum_required(VERSION 3.20)
        project(probe NONE)
        include("{ROOT}/cmake/Nccl.cmake")
        if(TARGET NCCL::nccl)
          message(STATUS taken)
        endif()""",
    )
    found = [f"-DNCCL_INCLUDE_DIR={header.parent}", "-DNCCL_LIBRARY=libnccl.so"]
    output = (
        run.spawn("cmake", "-GNinja", "-Bbuild", "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON", *found).finish().out
    )
    assert ("-- taken" in output, f"has NCCL 2.{minor}, and dlaunch needs 2.23" in output) == (taken, not taken)


def test_the_nccl_check_says_why_it_cannot_run_here(run):
    program = built_with_nccl(BIN / "dlaunch-nccl-check")
    assert "was given no GPU" in run.run(program, code=125).err
    assert "cudaSetDevice(0) failed" in run.run(program, env={"CUDA_VISIBLE_DEVICES": "GPU-absent"}, code=125).err
    assert "start this program with dlaunch" in run.spawn(program).finish(125).err


def test_the_doctor_runs_the_nccl_check_where_there_are_gpus(run):
    built_with_nccl(BIN / "dlaunch-nccl-check")
    report = run.spawn(DLAUNCHCTL, "doctor", env={"CUDA_VISIBLE_DEVICES": "GPU-absent"}).finish(1).out
    assert "error: the NCCL check failed" in report and "cudaSetDevice(0) failed" in report


@pytest.mark.parametrize(
    ("flags", "env", "gpus", "reason"),
    [
        ([], {"CUDA_VISIBLE_DEVICES": None, "ROCR_VISIBLE_DEVICES": "2,3"}, 2, "AMD"),
        (["--gpu-bind", "none"], {"CUDA_VISIBLE_DEVICES": "0"}, 1, "--gpu-bind none"),
        ([], stand_in_gpus("mig mig"), 4, "MIG"),
    ],
)
def test_the_doctor_skips_the_nccl_check_where_it_does_not_apply(run, flags, env, gpus, reason):
    report = json.loads(run.spawn(DLAUNCHCTL, "doctor", "--json", *flags, env=env).finish().out)
    assert (report["nodes"][0]["gpus"], report["nccl"]["status"]) == (gpus, "skipped")
    assert reason in report["nccl"]["detail"]


def test_the_store_is_missed_clearly_under_store_rank0(run):
    assert "leave out --store rank0" in run.run("--store", "rank0", HELLO, code=1).err


@pytest.mark.heavy
def test_an_outside_project_links_the_installed_library(run):
    run.spawn("cmake", "--install", BIN.parent, "--prefix", "first").finish()
    prefix = (run.folder / "first").rename(run.folder / "moved")
    headers = "".join(header.read_text() for header in (prefix / "include/dlaunch").iterdir())
    assert "namespace dlaunch" in headers and not re.search(r'#include ["<](boost|nlohmann|common)', headers)

    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", *[f"-DCMAKE_CXX_FLAGS=-fsanitize={SANITIZERS}"] * bool(SANITIZERS)]
    run.spawn("cmake", "-S", ROOT / "examples", "-B", "outside", "-G", "Ninja", *flags).finish()
    run.spawn("cmake", "--build", "outside").finish()
    job = run.spawn(prefix / "bin/dlaunch", "--nnodes", 2, "--launcher", "local", "outside/dlaunch-hello").finish()
    assert len(job.lines) == 2
    assert os.path.exists(run.folder / "outside/dlaunch-all-reduce") == (BIN / "dlaunch-all-reduce").exists()


def test_the_training_example_resumes_where_it_was(run, torch):
    def train(checkpoint, steps):
        flags = ["--checkpoint", checkpoint, "--steps", steps, "--save-every", 100]
        ranks = ["--nproc-per-node", 2, "--preload", "torch,torch._dynamo"]
        return run.run(*ranks, ROOT / "examples/train.py", *flags).out.splitlines()

    whole = train("whole.pt", 400)
    assert train("parts.pt", 200) == whole[:2]
    assert train("parts.pt", 400) == ["resuming after step 200", *whole[2:]]
    assert float(whole[-1].split()[-1]) < float(whole[0].split()[-1])
