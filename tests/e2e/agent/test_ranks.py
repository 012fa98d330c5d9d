"""What runs, and what it is given."""

import os
import resource
import socket
import subprocess
import sys

import pytest

from support.attempts import ATTEMPTS, await_round
from support.peers import DESCRIBE, LISTEN, column, described
from support.processes import DLAUNCH, HELLO, free_port, listening_addresses
from support.wire import NativeClient

LOCAL = ("--nnodes", 2, "--launcher", "local")


def test_no_flags_runs_one_rank_and_says_nothing(run):
    job = run.run("sh", "-c", "echo $RANK $WORLD_SIZE $MASTER_ADDR")
    assert (job.out, job.err) == ("0 1 127.0.0.1\n", "")
    assert run.survivors() == [] and list(run.scratch.iterdir()) == []


def test_the_whole_environment(run):
    ranks = described(run.run(*LOCAL, "--nproc-per-node", 2, "--rdzv-id", "j", *DESCRIBE, env={"MINE": "a b\n"}))
    last = ranks[3]["env"]
    expected = {
        **{"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "DLAUNCH_LOCAL_RANK": "1"},
        **{"GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2", "NODE_RANK": "1", "NNODES": "2"},
        **{"ROLE_NAME": "default", "ROLE_RANK": "3", "ROLE_WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"},
        **{"TORCHELASTIC_RUN_ID": "j", "DLAUNCH_JOB_ID": "j", "DLAUNCH_ATTEMPT": "0"},
        **{"TORCHELASTIC_RESTART_COUNT": "0", "TORCHELASTIC_MAX_RESTARTS": "0", "TORCHELASTIC_USE_AGENT_STORE": "True"},
        **{"TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"},
        **{"OMP_NUM_THREADS": "1", "MINE": "a b\n", "NCCL_SOCKET_IFNAME": None, "GLOO_SOCKET_IFNAME": None},
    }
    assert {name: last.get(name) for name in expected} == expected
    assert len(set(column(ranks, "MASTER_PORT"))) == 1
    assert len(set(column(ranks, "TORCHELASTIC_ERROR_FILE"))) == 4


def test_the_error_file_can_be_written_and_is_cleaned_up(run):
    job = run.run("sh", "-c", 'echo {} >"$TORCHELASTIC_ERROR_FILE" && echo "$TORCHELASTIC_ERROR_FILE"')
    assert job.out.startswith(f"{run.scratch}/") and list(run.scratch.iterdir()) == []


def test_the_users_settings_are_kept(run):
    mine = {"OMP_NUM_THREADS": "7", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0", "NCCL_SOCKET_IFNAME": "x"}
    assert column(described(run.run("--nproc-per-node", 2, *DESCRIBE, env=mine)), *mine)[1] == tuple(mine.values())
    assert column(described(run.run(*DESCRIBE)), "OMP_NUM_THREADS") == [None]


def test_extra_variables(run):
    run.script("vars", "# note\r\nexport A='1 $HOME'\r\n\r\nB = 2\r\nC=file\r\n")
    job = run.run("--env-file", "vars", "-x", "C=x=y", "-x", "D", *DESCRIBE, env={"D": "4"})
    assert column(described(job), "A", "B", "C", "D") == [("1 $HOME", "2", "x=y", "4")]


def test_ranks_default_to_the_gpus_and_local_agents_divide_them(run):
    job = run.run(*LOCAL, *DESCRIBE, env={"CUDA_VISIBLE_DEVICES": "7,3,GPU-a,5"})
    assert column(described(job), "CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "DLAUNCH_DEVICE") == [
        ("7,3", "0", "0"),
        ("7,3", "1", "1"),
        ("GPU-a,5", "0", "0"),
        ("GPU-a,5", "1", "1"),
    ]
    assert (
        job.messages
        == f"dlaunch: 4 ranks on 2 nodes; {socket.gethostname()} runs 2 (one per GPU in CUDA_VISIBLE_DEVICES)\n"
    )


@pytest.mark.parametrize("how", [(), LOCAL])
def test_arguments_arrive_byte_for_byte(run, how):
    plain = [
        "--",
        "",
        "a b",
        "$HOME",
        "$$",
        "$local_rank",
        "`id`",
        "'\"\\",
        "*",
        "--nnodes",
        "9",
        "-m",
        "%{HOME}",
        "%{",
    ]
    job = run.run(*how, *DESCRIBE, *plain, b"\xff\n", "r%{RANK}/${local_rank}/%{WORLD_SIZE}")
    ranks = described(job)
    assert ranks[-1]["argv"] == [*plain, os.fsdecode(b"\xff\n"), f"r{len(ranks) - 1}/0/{len(ranks)}"]


def test_pass_local_rank(run):
    job = run.run("--nproc-per-node", 2, "--pass-local-rank", "echo", "x")
    assert job.lines == ["--local_rank=0 x", "--local_rank=1 x"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["train"], "train.py"),
        (["train.py"], "train.py"),
        (["--", "./train"], "train.py"),
        (["test"], "test.py"),
        (["-m", "package.main"], "main.py"),
        (["tool"], "tool here"),
        (["bin/elsewhere"], "elsewhere"),
        (["elsewhere"], "elsewhere"),
        (["--no-python", "shell.py"], "shell"),
    ],
)
def test_forms_of_program(run, arguments, expected):
    (run.folder / "train").mkdir()
    for name in ("train.py", "test.py", "package/main.py"):
        run.script(name, "import os, sys; assert sys.stdout.write_through; print(os.path.basename(__file__))", 0o644)
    for name, words in {
        "tool": "tool here",
        "bin/tool": "no",
        "bin/elsewhere": "elsewhere",
        "shell.py": "shell",
    }.items():
        run.script(name, f"#!/bin/sh\necho {words}")
    env = {"PATH": f"{run.folder}/bin:{os.environ['PATH']}", "PYTHON_EXEC": sys.executable}
    assert run.run(*arguments, env=env).out == expected + "\n"


def test_python_is_python_else_python3(run):
    run.script("a.py", "")
    for name in ("python3", "python"):
        run.script(f"bin/{name}", f'#!/bin/sh\necho {name} "$@"')
        assert run.run("a.py", env={"PATH": run.folder / "bin"}).out == f"{name} -u a.py\n"


@pytest.mark.parametrize("how", [(), LOCAL])
def test_programs_that_cannot_run(run, how):
    assert "cannot find 'absent' or 'absent.py'" in run.run(*how, "absent", code=127).err
    assert "chmod +x" in run.run(*how, run.script("data", "", 0o644), code=126).err
    assert "#! line" in run.run(*how, run.script("headless", "echo"), code=126).err
    assert "#! line" in run.run(*how, run.script("windows", "#!/bin/sh\r\n"), code=127).err


def test_only_rank_0_reads_standard_input(run):
    job = run.start("--nproc-per-node", 2, "sh", "-c", 'echo "$RANK:$(cat)"', stdin=subprocess.PIPE)
    with job.popen.stdin as stdin:
        stdin.write(b"typed")
    assert job.finish().lines == ["0:typed", "1:"]


def test_ranks_inherit_no_descriptors_and_no_signal_settings(run):
    job = run.spawn("sh", "-c", f"trap '' INT PIPE CHLD; exec {DLAUNCH} grep -E 'Sig(Blk|Ign)' /proc/self/status")
    assert job.finish().out.split()[1::2] == ["0" * 16] * 2
    assert run.run(*LOCAL, "--mpi", "none", "ls", "/proc/self/fd").lines == sorted(["0", "1", "2", "3"] * 2)
    but_for_mpi = "exec {PMI_FD}>&-; exec ls /proc/self/fd"
    assert run.run(*LOCAL, "bash", "-c", but_for_mpi).lines == sorted(["0", "1", "2", "3"] * 2)


def test_closed_standard_streams_do_no_harm(run):
    run.spawn("sh", "-c", f"exec {DLAUNCH} --nproc-per-node 2 {HELLO} <&- >&- 2>&-").finish()


def test_the_store_and_the_ranks_get_the_hard_descriptor_limit(run):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    low = ["prlimit", f"--nofile=64:{hard}", DLAUNCH]
    assert len(run.spawn(*low, "--nproc-per-node", 100, HELLO).finish().lines) == 100
    for flags in (["--nproc-per-node", 2], LOCAL):
        ranks = described(run.spawn(*low, *flags, *DESCRIBE).finish())
        assert [rank["open_files"] for rank in ranks] == [min(hard, 1 << 20)] * 2
    refused = run.spawn("prlimit", "--nofile=64:64", DLAUNCH, "--nproc-per-node", 100, HELLO).finish(125)
    assert "ulimit -Hn" in refused.err


@pytest.mark.parametrize("how", [("--nproc-per-node", 2), LOCAL])
def test_twenty_jobs_at_once_never_collide(run, how):
    for job in [run.start(*how, HELLO) for _ in range(20)]:
        assert len(job.finish().lines) == 2


@pytest.mark.parametrize("how", [("--store", "rank0"), ("--per-node",)])
def test_store_rank0_leaves_a_port_that_no_other_job_gets(run, how):
    program = """
import os, socket
assert os.environ["TORCHELASTIC_USE_AGENT_STORE"] == "False"
socket.socket().bind(("", int(os.environ["MASTER_PORT"])))
print("port", os.environ["MASTER_PORT"], flush=True)
os.read(0, 1)
"""
    jobs = [run.start(*how, sys.executable, "-ISc", program, stdin=subprocess.PIPE) for _ in range(20)]
    assert len({job.wait_for(r"port \d+\n")[0] for job in jobs}) == 20


def test_store_rank0_frees_the_port_of_static_peers(run):
    port = free_port()
    program = f"import os, socket; os.environ['RANK'] == '0' and socket.socket().bind(('', {port}))"
    for peer in run.peers(2, "--store", "rank0", sys.executable, "-c", program, port=port):
        peer.finish()


@pytest.mark.parametrize("how", [(), LOCAL])
def test_a_job_on_one_machine_listens_on_loopback_only(run, how):
    run.start(*how, *LISTEN).ready(2 if how else 1)
    assert {address for address, _ in listening_addresses(*run.survivors())} == {"0100007F"}


def test_store_allow_opens_the_store_of_a_job_on_one_machine(run):
    job = run.start("--store-allow", "127.0.0.2", *LISTEN)
    job.ready(1)
    assert {int(address, 16) for address, _ in listening_addresses(job.pid)} == {0}


def test_a_store_answers_only_its_own_jobs_probes(run):
    (rank,) = await_round([run.start(*ATTEMPTS)], 1)
    assert "another job's store" in NativeClient(rank.master_port, service=3, job=b"another").refusal


def test_a_dlaunch_inside_a_rank_runs_alone(run):
    job = run.run("--nproc-per-node", 2, DLAUNCH, "sh", "-c", "echo $RANK/$WORLD_SIZE")
    assert job.lines == ["0/1", "0/1"]


@pytest.mark.parametrize("prefix", ["MV2_COMM_WORLD", "JSM_NAMESPACE"])
def test_several_ranks_do_not_share_their_tasks_mpi_identity(run, prefix):
    task = {f"{prefix}_RANK": 0, f"{prefix}_LOCAL_RANK": 0, f"{prefix}_SIZE": 1}
    script = f"echo ${{{prefix}_LOCAL_RANK-unset}}"
    assert run.run("--nproc-per-node", 2, "sh", "-c", script, env=task).lines == ["unset", "unset"]


def test_a_python_that_the_node_lacks_is_better_left_out(run):
    run.script("train.py", "")
    assert "Leave that word out, and each node runs 'train.py'" in run.run("/no/python3", "train.py", code=127).err
