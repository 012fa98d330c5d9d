"""Finding and binding GPUs. None is real: they are entries of a variable, or come from a stand-in for NVML."""

import os
import sys

import pytest

from support.peers import DESCRIBE, LISTEN, column, described, stand_in_gpus
from support.processes import DLAUNCH, free_port
from support.topology import two_socket_machine

SEEN = ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "DLAUNCH_DEVICE")


def granted(entries):
    return {"CUDA_VISIBLE_DEVICES": entries}


def bindings(job, names=SEEN):
    return [" ".join(value or "-" for value in row) for row in column(described(job), *names)]


@pytest.mark.parametrize(
    ("flags", "entries", "expected"),
    [
        ("", "5,GPU-x", ["5,GPU-x 0 0", "5,GPU-x 1 1"]),
        ("--nproc-per-node 1", "5,2", ["5,2 0 0"]),
        ("--gpu-bind single", "5,GPU-x", ["5 0 0", "GPU-x 0 0"]),
        ("--virtual-local-rank", "5,2", ["5 0 0", "2 0 0"]),
        ("--gpus-per-rank 2", "3,2,1,0,7", ["3,2,1,0,7 0 0", "3,2,1,0,7 1 2"]),
        ("--gpus-per-rank 2 --gpu-bind single", "3,2,1,0", ["3,2 0 0", "1,0 0 0"]),
        ("", "MIG-a,MIG-b", ["MIG-a 0 0", "MIG-b 0 0"]),
        ("--nproc-per-node 3 --oversubscribe", "4,6", ["4 0 0", "6 0 0", "4 0 0"]),
        ("--nproc-per-node 2 --gpu-bind none", "4", ["4 0 -", "4 1 -"]),
        ("--per-node", "4,6", ["4,6 0 0"]),
        ("--nproc-per-node 2", "", ["- 0 -", "- 1 -"]),
        ("--nnodes 2 --launcher local --oversubscribe", "4", ["4 0 0", "4 0 0"]),
    ],
)
def test_binding(run, flags, entries, expected):
    job = run.run("-q", *flags.split(), *DESCRIBE, env=granted(entries))
    assert bindings(job) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "4,GPU-b"}, ["4 -", "GPU-b -"]),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "2,0"}, ["4,5,6 2", "4,5,6 0"]),
        ({"CUDA_VISIBLE_DEVICES": "1,0", "HIP_VISIBLE_DEVICES": "1,0"}, ["- 1", "- 0"]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "HIP_VISIBLE_DEVICES": "2,3"}, ["- 2", "- 3"]),
    ],
)
def test_amds_variables(run, variables, expected):
    job = run.run("--gpu-bind", "single", *DESCRIBE, env={"CUDA_VISIBLE_DEVICES": None, **variables})
    assert bindings(job, ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")) == expected


@pytest.mark.parametrize(
    ("kinds", "flags", "expected"),
    [
        ("ok denied ok", "", ["- 0 0", "- 1 1"]),
        ("ok ok", "--gpu-bind single", ["0 0 0", "1 0 0"]),
        ("mig ok", "", ["MIG-100-feed 0 0", "MIG-101-feed 0 0", "GPU-1-feed 0 0"]),
        ("ok other", "", ["GPU-0-feed,GPU-1-feed 0 0", "GPU-0-feed,GPU-1-feed 1 1"]),
        ("", "", ["- 0 -"]),
    ],
)
def test_without_a_variable_nvml_is_asked(run, kinds, flags, expected):
    assert bindings(run.run(*flags.split(), *DESCRIBE, env=stand_in_gpus(kinds))) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SGE_HGR_gpu": "3 1"}, ["1,3 0 0", "1,3 1 1"]),
        ({"SGE_HGR_gpu_card": "gpu2"}, ["2 0 0"]),
        ({"SGE_HGR_gpu": "1", "CUDA_VISIBLE_DEVICES": "0"}, ["0 0 0"]),
        ({"SGE_HGR_gpu": "4 5 6 7"}, [f"- {n} {n}" for n in range(4)]),  # A cgroup has hidden four others.
    ],
)
def test_ranks_keep_to_the_gpus_that_grid_engine_names(run, variables, expected):
    job = run.run(*DESCRIBE, env=stand_in_gpus("ok ok ok ok", **variables))
    assert bindings(job) == expected and "warning" not in job.err


def test_names_of_grid_engine_that_fit_no_gpu_earn_a_warning(run):
    error = run.run("true", env=stand_in_gpus("ok ok", SGE_HGR_gpu="GPU1")).err
    assert "SGE_HGR_gpu is 'GPU1', but dlaunch cannot tell which GPUs those are" in error


def test_a_slot_past_the_variables_list_is_explained(run):
    error = run.run("--include", "localhost:0,6", "true", env=granted("0,6"), code=2).err
    assert "count from 0 within CUDA_VISIBLE_DEVICES=0,6" in error


def test_a_grant_is_never_widened_and_is_bound_even_if_unseen(run):
    for entries, expected in (("", ["- 0 -"]), ("1", ["1 0 0"]), ("9,GPU-zz", ["9 0 0", "GPU-zz 0 0"])):
        job = run.run("--gpu-bind", "single", *DESCRIBE, env=stand_in_gpus("ok ok ok", **granted(entries)))
        assert bindings(job) == expected


@pytest.mark.parametrize(
    ("kind", "message"),
    [("hang", "NVML did not answer in 5 s"), ("hang-loading", "NVML did not answer in 5 s"), ("crash", "NVML crashed")],
)
def test_a_sick_driver_does_not_stop_the_launch(run, kind, message):
    assert message in run.run("true", env=stand_in_gpus(kind)).err
    assert run.survivors() == []


def test_the_agent_loads_neither_cuda_nor_hwloc_unasked(run):
    job = run.start(*LISTEN, env=stand_in_gpus("ok"))
    job.ready(1)
    with open(f"/proc/{job.pid}/maps") as maps:
        assert [line for line in maps if "libcuda" in line or "hwloc" in line] == []


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ("--nproc-per-node 3", granted("0,1"), "3 ranks, but only 2 GPUs granted"),
        ("--gpus-per-rank 4", granted("0,1"), "1 rank of 4 GPUs each, but only 2 GPUs"),
        ("", granted("3,3"), "2 ranks on 1 GPU, so GPU 3 is given to 2 ranks"),
        ("", stand_in_gpus("ok ok", **granted("1,GPU-1")), "GPU GPU-1-feed is given to 2 ranks"),
        ("--nnodes 2 --launcher local", granted("0"), "2 ranks on 1 GPU"),
    ],
)
def test_too_few_gpus_stop_the_job_before_it_starts(run, flags, env, message):
    job = run.run(*flags.split(), "echo", "ran", env=env, code=125)
    assert message in job.err and "--oversubscribe" in job.err and "--gpu-bind none" in job.err
    assert job.out == ""
    unchecked = run.run("--no-checks", *flags.split(), "echo", "ran", env=env)
    assert f"dlaunch: warning: {os.uname().nodename}: " in unchecked.err and "ran" in unchecked.out


def test_two_peers_on_one_host_cannot_take_the_same_gpu(run):
    for peer in run.peers(2, "--nproc-per-node", 1, "true", env=granted("0,1")):
        assert "GPU 0 is given to 2 ranks" in peer.finish(125).err


def test_tasks_that_each_see_another_gpu_as_device_0_are_told_apart_by_uuid(run):
    def tasks(*serials):
        port, started = free_port(), []
        for rank, serial in enumerate(serials):
            mpi = {"PMI_RANK": rank, "PMI_SIZE": 2, "MPI_LOCALRANKID": rank, "MPI_LOCALNRANKS": 2}
            env = stand_in_gpus("ok", STAND_IN_SERIAL=serial, CUDA_VISIBLE_DEVICES="0", **mpi)
            started.append(run.start("--master-port", port, *DESCRIBE, env=env))
        return started

    distinct = [task.finish() for task in tasks("a", "b")]
    assert column(described(*distinct), "LOCAL_RANK", "DLAUNCH_LOCAL_RANK") == [("0", "0"), ("0", "1")]
    assert "".join(task.err for task in distinct).count("can cost NVLink") == 1
    for task in tasks("a", "a"):
        assert "is given to 2 ranks" in task.finish(125).err


@pytest.mark.parametrize("kinds", ["ok lost", "ok unknown", "ok lost other"])
def test_a_lost_gpu_is_an_error_if_it_is_ours(run, kinds):
    for grant in ({}, granted("0,1")):
        assert "NVML reports GPU 1 lost" in run.run("true", env=stand_in_gpus(kinds, **grant), code=125).err
    assert run.run("true", env=stand_in_gpus(kinds, **granted("0"))).err == ""


def test_a_gpu_in_mig_mode_without_instances_is_an_error_if_a_rank_gets_it(run):
    for grant in ({}, granted("1")):
        job = run.run("echo", "ran", env=stand_in_gpus("ok unsliced", **grant), code=125)
        assert "GPU 1 is in MIG mode and has no instance" in job.err and job.out == ""
    assert run.run("true", env=stand_in_gpus("ok unsliced", **granted("0"))).err == ""


def test_several_mig_slices_for_a_rank_are_refused_only_by_older_drivers(run):
    job = run.run("--gpus-per-rank", 2, *DESCRIBE, env=stand_in_gpus("mig", STAND_IN_DRIVER="570.86.10"))
    assert bindings(job) == ["MIG-100-feed,MIG-101-feed 0 0"]
    older = run.run("--gpus-per-rank", 2, "true", env=stand_in_gpus("mig", STAND_IN_DRIVER="565.57.01"), code=125)
    assert "with driver 565.57.01, a process can use only one MIG slice" in older.err


def test_a_grant_that_cannot_hold_is_kept_with_a_warning(run):
    assert (
        "lists 0,1,2, but NVML finds only 2 GPUs" in run.run("true", env=stand_in_gpus("ok ok", **granted("0,1,2"))).err
    )
    job = run.run("-x", "CUDA_VISIBLE_DEVICES=7", *DESCRIBE, env=granted("0"))
    assert "is ignored" in job.err and bindings(job) == ["0 0 0"]


def test_a_gpu_in_use_is_a_warning_if_a_rank_gets_it(run):
    assert "GPU 1 is already in use" in run.run("true", env=stand_in_gpus("ok busy")).err
    assert run.run("--nproc-per-node", 1, "true", env=stand_in_gpus("ok busy")).err == ""
    shards = {"SLURM_JOB_ID": 1, "SLURM_SHARDS_ON_NODE": 2}
    assert "in use" not in run.run("true", env={**stand_in_gpus("ok busy"), **shards}).err


def test_an_interface_that_is_not_there(run):
    nccl = {"NCCL_SOCKET_IFNAME": "absent,missing"}
    error = run.run("true", env={**nccl, **granted("0")}, code=125).err
    assert "NCCL_SOCKET_IFNAME=absent,missing does not match the interfaces there: lo" in error
    assert "warning" in run.run("true", env=nccl).err
    # With this, NCCL bootstraps by the address, but its transports still go by the name.
    assert run.run("true", env={**nccl, "NCCL_COMM_ID": "127.0.0.1:1", **granted("0")}, code=125).err == error
    assert "GLOO_SOCKET_IFNAME=l does not match" in run.run("true", env={"GLOO_SOCKET_IFNAME": "l"}, code=125).err
    assert run.run("true", env={"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", **granted("0")}).err == ""


@pytest.mark.parametrize("mode", ["node", "socket", "exclusive", "core-complex"])
def test_ranks_start_on_the_cpus_near_their_gpus(run, mode):
    # The first GPU is at the second socket.
    gpus = [
        f'type="PCIDev" pci_busid="0000:{bus}:00.0" pci_type="0302 [10de:1db8] [10de:1db8] a1"' for bus in ("2b", "1b")
    ]
    cpus, machine = two_socket_machine(run, gpus)
    env = stand_in_gpus("ok ok ok", HWLOC_XMLFILE=machine)
    command = [
        "--numa-binding",
        mode,
        sys.executable,
        "-c",
        "import os; print(os.environ['RANK'], *sorted(os.sched_getaffinity(0)))",
    ]

    def affinities(*inherited):
        return run.spawn("taskset", "-c", ",".join(map(str, inherited)), DLAUNCH, *command, env=env).finish().lines

    # The third GPU's place is unknown.
    assert affinities(*cpus) == [f"0 {cpus[1]}", f"1 {cpus[0]}", f"2 {cpus[0]} {cpus[1]}"]
    assert affinities(cpus[0]) == [f"{rank} {cpus[0]}" for rank in range(3)]
