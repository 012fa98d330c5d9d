"""Input past a limit is refused, by its name, within a cap on memory."""

import sys

import pytest

from support.processes import DLAUNCH, HELLO, RENDEZVOUSD, SANITIZERS, free_port

# A sanitizer reserves terabytes of addresses. The cap on CPU time stands for "quick" on a machine of any speed.
CAPS = [] if SANITIZERS else ["prlimit", f"--as={256 << 20}", "--cpu=20"]
STEP = {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NODELIST": "a"}
MPI = {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_LOCAL_RANK": 0}
PBS = {"PBS_JOBID": 1, "PBS_TASKNUM": 2}
MOST = 2**31 - 1
GROUPS = {f"SLURM_JOB_NODELIST_HET_GROUP_{group}": f"g{group}n[1-65536]" for group in range(1000)}


def refusal(run, *command, **options):
    job = run.spawn(*CAPS, *command, **options).finish(2)
    assert len(job.err) < 1000
    return job.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hosts", "n[1-99999999999]"], "a range may have at most 65536 hosts"),
        (["--hosts", "n" + "[1-65536]" * 16], "at most 131072 hosts"),
        (["--hosts", "n[" + "1-65536," * 10_000 + "1]"], "at most 131072 hosts"),
        (["--hosts", "x" * 100_000 + "[1-65536]"], "at most 255 characters"),
        (["--hosts", "n[1-65536]," * 10_000], "named over 2097152 times"),
        (["--hosts", "n:1000000"], "from 1 to 4096"),
        (["--nproc-per-node", 1_000_000], "from 1 to 4096"),
        (["--launcher", "local", "--nnodes", 1_000_000], "from 1 to 131072"),
        (["--hostfile", "/dev/zero"], "larger than 32 MiB"),
        (["--env-file", "/dev/zero"], "larger than 32 MiB"),
    ],
    ids=range(10),
)
def test_options(run, arguments, message):
    assert message in refusal(run, DLAUNCH, *arguments, HELLO)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"SLURM_JOB_NODELIST": "n[1-99999999999]"}, "a range may have at most 65536 hosts"),
        ({"SLURM_JOB_NODELIST": "a", "SLURM_HET_SIZE": 1000, **GROUPS}, "at most 131072 hosts"),
        ({**STEP, "SLURM_STEP_TASKS_PER_NODE": "1(x99999999999)"}, "SLURM_STEP_TASKS_PER_NODE should look like"),
        ({"PBS_JOBID": 1, "PBS_NODEFILE": "/dev/zero"}, "larger than 32 MiB"),
        ({**STEP, "SLURM_LOCALID": MOST}, "SLURM_LOCALID should be a number from 0 to 4095"),
        ({**MPI, "OMPI_COMM_WORLD_SIZE": MOST}, "WORLD_SIZE should be a number from 0 to 131072"),
        ({**MPI, "OMPI_COMM_WORLD_RANK": MOST}, "WORLD_RANK should be a number from 0 to 131071"),
        ({**MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": MOST}, "LOCAL_SIZE should be a number from 0 to 4096"),
        ({**MPI, "OMPI_COMM_WORLD_LOCAL_RANK": MOST}, "LOCAL_RANK should be a number from 0 to 4095"),
        ({**PBS, "PBS_NUM_NODES": MOST}, "PBS_NUM_NODES should be a number from 0 to 131072"),
        ({**PBS, "PBS_NODENUM": MOST}, "PBS_NODENUM should be a number from 0 to 131071"),
    ],
    ids=range(11),
)
def test_scheduler_variables(run, env, message):
    assert message in refusal(run, DLAUNCH, "--dry-run", HELLO, env=env)


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [("x", 30_000_000, "longer than 65536 bytes"), ("\n", 30_000_000, "more than 2097152 lines")],
)
def test_a_hostfile_of_one_line_or_of_millions(run, piece, count, message):
    assert message in refusal(run, DLAUNCH, "--hostfile", run.script("hosts", piece * count), HELLO)


def test_a_gigabyte_hostfile(run):
    with open(run.folder / "hosts", "wb") as sparse:
        sparse.truncate(1 << 30)
    assert "larger than 32 MiB" in refusal(run, DLAUNCH, "--hostfile", "hosts", HELLO)


def test_a_deep_configuration(run):
    path = run.script("deep.json", "[" * 500_000)
    assert "nested too deeply" in refusal(run, RENDEZVOUSD, "--config", path, "--check-config")


@pytest.mark.parametrize(
    "extra",
    ["'[' * 400_000 + ']' * 400_000", "'{\"message\":' * 80_000 + '0' + '}' * 80_000", "'[' + '{},' * 300_000 + '0]'"],
    ids=["arrays", "objects", "many"],
)
def test_an_error_file_is_read_whatever_else_it_holds(run, extra):
    program = f"""
import json, os
trace = "Traceback (most recent call last):\\n  in main\\nValueError: the cause"
with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
    file.write('{{"x": ' + {extra} + ', "message": {{"extraInfo": {{"py_callstack": ' + json.dumps(trace) + '}}}}}}')
exit(3)
"""
    assert "| ValueError: the cause" in run.run(sys.executable, "-c", program, code=3).err


def test_the_longest_host_list_can_be_filtered(run):
    names = "@".join(f"b{number}" for number in range(65536, 50000, -1))
    job = run.spawn(*CAPS, DLAUNCH, "--dry-run", "--hosts", "a[1-65536],b[1-65536]", "--include", names, HELLO)
    assert "b50001" in job.finish().out


def few_files(run, limit, *arguments):
    return run.spawn("prlimit", f"--nofile={limit}:{limit}", DLAUNCH, *arguments, "touch", "ran")


def test_a_launcher_counts_its_descriptors_before_it_starts_an_agent(run):
    job = few_files(run, 100, "--launcher", "local", "--nnodes", 50).finish(125)
    assert "needs 178 open files (150 for the job's agents), but the hard limit is 100" in job.err
    job = few_files(run, 100, "--hosts", "root@127.0.0.[1-50]").finish(125)
    assert "(150 for the job's agents)" in job.err
    assert not (run.folder / "ran").exists()


def test_the_first_peer_counts_its_descriptors_before_it_waits_for_the_others(run):
    job = few_files(run, 100, "--nnodes", 500, "--rdzv-endpoint", f"127.0.0.1:{free_port()}").finish(125)
    assert "needs 527 open files (499 for the job's agents), but the hard limit is 100" in job.err


def test_the_store_counts_its_descriptors_before_any_rank_starts(run):
    port = free_port()
    first = few_files(run, 100, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port, "--node-rank", 0)
    (second,) = run.peers(2, "--nproc-per-node", 200, "touch", "ran", port=port, ranks=[1])
    for peer in (first, second):
        assert "233 open files (201 for the store's clients, 1 for the job's agents, 3 for" in peer.finish(125).err
    assert not (run.folder / "ran").exists()


FAN_OUT = ["--launcher", "local", "--nnodes", 2]
WAYS = pytest.mark.parametrize("way", [[], FAN_OUT], ids=["alone", "fan-out"])


@pytest.mark.parametrize(
    ("arguments", "setting"),
    [
        (["--rdzv-id", "i" * 70_000, *FAN_OUT], "--rdzv-id"),
        (["--rdzv-id", "i" * 65_500, *FAN_OUT], "--rdzv-id"),
        (["--rdzv-id", "i" * 70_000, "--nnodes", 2, "--node-rank", 1], "--rdzv-id"),
        (["--rdzv-id", "i" * 70_000, "--daemon", "127.0.0.1:1"], "--rdzv-id"),
        (["--role", "r" * 70_000], "--role"),
        (["--role", "r" * 70_000, *FAN_OUT], "--role"),
        (["--role", "r" * 65_460], "--role"),
        (["--local-addr", "a" * 70_000, *FAN_OUT], "--local-addr"),
    ],
    ids=range(8),
)
def test_a_setting_that_does_not_fit_its_message(run, arguments, setting):
    message = refusal(run, DLAUNCH, *arguments, "true")
    assert setting in message and "65536" in message


@WAYS
def test_long_settings_that_fit(run, way):
    job_id = "i" * (65_000 if way else 100_000)
    show = "echo ${#DLAUNCH_JOB_ID} ${#ROLE_NAME} ${#V}"
    job = run.run(*way, "--rdzv-id", job_id, "--role", "r" * 60_000, "-x", "V=" + "v" * 131_069, "sh", "-c", show)
    assert set(job.lines) == {f"{len(job_id)} 60000 131069"}


@pytest.mark.parametrize(
    ("way", "count", "length", "message"),
    [
        ([], 2_000_000, 1, "--env-file and --env past 6 MiB"),
        (FAN_OUT, 250, 70_000, "--env-file and --env past 6 MiB"),
        (FAN_OUT, 1, 3 << 20, "the variable 'V0'"),
    ],
    ids=range(3),
)
def test_an_environment_file_that_no_program_could_get(run, way, count, length, message):
    path = run.script("env", "".join(f"V{number}={'v' * length}\n" for number in range(count)))
    assert message in refusal(run, DLAUNCH, "--env-file", path, *way, "true")


@WAYS
def test_variables_past_the_limit_of_the_node(run, way):
    path = run.script("env", "".join(f"V{number}={'v' * 70_000}\n" for number in range(40)))
    message = refusal(run, "prlimit", f"--stack={8 << 20}", DLAUNCH, "--env-file", path, *way, "true")
    assert "exceed the 2097152 bytes" in message and "ulimit -s" in message


def test_a_variable_that_is_set_again_counts_once(run):
    path = run.script("env", f"V={'v' * 70_000}\n" * 250 + "V=last\n")
    assert run.run("--env-file", path, "printenv", "V").out == "last\n"


def test_an_argument_that_would_expand_to_gigabytes(run):
    arguments = ["--rdzv-id", "i" * 100_000, "echo", *["%{DLAUNCH_JOB_ID}" * 7000] * 4]
    assert "the argument '%{DLAUNCH_JOB_ID}" in refusal(run, DLAUNCH, *arguments)


def test_a_variable_of_the_users_is_not_expanded_and_so_counts_once(run):
    assert run.run("-x", "V=" + "v" * 100_000, "echo", "%{V}%{V}").out == "%{V}%{V}\n"


def test_lists_with_more_items_than_an_agent_reads(run):
    modules = ["--preload", ",".join("a" * 60_000)] * 9
    assert "524288 words" in refusal(run, DLAUNCH, *modules, *FAN_OUT, "true")


def test_a_prefix_that_would_not_fit_beside_the_output(run):
    flags = ["-l", "--role", "r" * 60_000, "--log-line-prefix-template", "$role_name" * 300]
    assert "a prefix of over 8 MiB" in refusal(run, DLAUNCH, *flags, *FAN_OUT, "echo")


def test_a_long_name_for_a_gpu_does_not_hide_a_failure(run):
    job = run.run("--oversubscribe", "sh", "-c", "exit 7", env={"CUDA_VISIBLE_DEVICES": "GPU-" + "a" * 70_000}, code=7)
    assert "failed with exit code 7" in job.err


def test_a_long_user_is_not_copied_for_each_host(run):
    assert "at most 255 characters" in refusal(
        run, DLAUNCH, "--hosts", "u" * 60_000 + "@n[1-65536]", "--dry-run", "true"
    )


def test_a_nodefile_of_one_endless_line(run):
    env = {"PBS_JOBID": 1, "PBS_NODEFILE": run.script("nodes", "a " * 15_000_000)}
    assert "nodes:   1\n" in run.spawn(*CAPS, DLAUNCH, "--dry-run", "true", env=env).finish().out


@pytest.mark.parametrize(
    ("job", "variable"), [("PBS_JOBID", "PBS_NODEFILE"), ("LSB_JOBID", "LSB_DJOB_HOSTFILE"), ("JOB_ID", "PE_HOSTFILE")]
)
def test_a_nodefile_of_millions_of_hosts(run, job, variable):
    env = {job: 1, variable: run.script("nodes", "".join(f"n{number}\n" for number in range(2_000_000)))}
    assert f"{variable}: a job may have at most 131072 hosts" in refusal(run, DLAUNCH, "--dry-run", "true", env=env)


def test_a_report_with_too_long_a_name_is_refused_before_the_job(run):
    assert "File name too long" in refusal(run, DLAUNCH, "--report", "r" * 256, "true")
    run.run("--report", "r" * 255, "true")
    assert [path.name for path in run.folder.glob("rr*")] == ["r" * 255]
