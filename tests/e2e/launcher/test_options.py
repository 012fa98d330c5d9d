"""The command line as a user meets it."""

import json
import re

import pytest

from support.processes import ROOT

ECHO = ("echo", "ran")


def test_two_nodes_with_no_way_to_the_second_lists_the_ways(run):
    error = run.run("--nnodes", 2, "true", code=2).err
    for way in ("--hostfile", "--launcher local", "--master-addr", "--rdzv-endpoint", "--daemon", "Slurm"):
        assert way in error
    assert all(line.startswith("dlaunch: ") for line in error.splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no program to run"),
        (["--bogus", *ECHO], "unknown option '--bogus'"),
        (["--nproc-per-nod3", "2", *ECHO], "did you mean --nproc-per-node?"),
        (["--max_retsarts=2", *ECHO], "did you mean --max-restarts?"),
        (["-nnodes", "2", *ECHO], "did you mean --nnodes?"),
        (["--logs-specs", "mine", *ECHO], "--logs-specs 'mine' is a Python plug-in"),
        (["--log-dir", __file__, *ECHO], "--log-dir takes a folder"),
        (["--tee", "4", *ECHO], "--tee takes 0, 1 (stdout)"),
        (["-r", "0:1,2", *ECHO], "--redirects takes"),
        (["--rdzv-conf", "join_timeout", *ECHO], "KEY=VALUE"),
        (["--rdzv-conf", "join_timeout=soon", *ECHO], "--rdzv-conf join_timeout takes a time"),
        (["--rdzv-conf", "store_type=file", *ECHO], "not with --rdzv-conf store_type=file"),
        (["--signals-to-handle", "SIGKILL", *ECHO], "not 'SIGKILL'"),
        (["--report", "absent/report.json", *ECHO], "cannot write --report"),
        (["--hang-timeout", "1ms", *ECHO], "at least 100 ms"),
        (["--nnodes", "3:2", *ECHO], "the smaller first"),
        (["--spares", "1", *ECHO], "nothing says where the other nodes are"),
        (["--hosts", "a.invalid,b.invalid", "--nnodes", "2", "--spares", "1", *ECHO], "only 2 hosts"),
        (["--launcher", "local", "--nnodes", "2:3", "--node-multiple", "4", *ECHO], "can have only 2 to 3 nodes"),
        (["--no-restart-on", "1,x", *ECHO], "not 'x'"),
        (["--preload", "torch,", *ECHO], "Python modules"),
        (["--master", "x", *ECHO], "--master-addr or --master-port"),
        (["--nnodes", "--standalone", *ECHO], "--nnodes needs a value"),
        (["--nnodes", "0", *ECHO], "--nnodes takes a number from 1"),
        (["--nproc-per-node", "1000000", *ECHO], "from 1 to 4096"),
        (["--nproc-per-node", "gpu", *ECHO], "has no GPU"),
        (["--join-timeout", "soon", *ECHO], "--join-timeout takes a time"),
        (["--nnodes", "2", "--node-rank", "2", *ECHO], "count from 0"),
        (["--nnodes", "2", "--rdzv-endpoint", "h:0", *ECHO], "port 0"),
        (["--rdzv-backend", "zeus", *ECHO], "one of static, c10d, etcd, etcd-v2"),
        (["--rdzv-backend", "etcd", "--rdzv-conf", "protocol=grpc", *ECHO], "protocol takes http or https"),
        (["--rdzv-backend", "etcd", "--rdzv-endpoint", "h:0", *ECHO], "is not a URL of etcd"),
        (["--nnodes", "2", "--rdzv-backend", "etcd", "--rdzv-conf", "protocol=https,cacert=absent", *ECHO], "/absent'"),
        (["--hostfile", "absent", *ECHO], "cannot read the hostfile 'absent'"),
        (["--hostfile", "", *ECHO], "--hostfile is empty"),
        (["--per-node", "--nproc-per-node", "2", *ECHO], "one process on each node"),
        (["-x", "UNSET", *ECHO], "which is not set"),
        (["--launcher", "\x1b[2J", *ECHO], "'\\x1b[2J'"),
    ],
)
def test_bad_input_exits_2_and_starts_nothing(run, arguments, message):
    job = run.run(*arguments, code=2)
    assert message in job.err and job.out == ""


def test_a_flag_beats_dlaunch_variables_which_beat_pet_variables(run):
    def ranks(*flags, **env):
        return len(run.run(*flags, "echo", env=env).lines)

    assert ranks(PET_NPROC_PER_NODE=2) == 2
    assert ranks(PET_NPROC_PER_NODE=2, DLAUNCH_NPROC_PER_NODE=3) == 3
    assert ranks("--nproc_per_node=1", "--nproc-per", 4, DLAUNCH_NPROC_PER_NODE=3) == 4
    assert "PET_NNODES takes" in run.run("true", env={"PET_NNODES": "x"}, code=2).err


def test_an_inherited_world_size_is_never_a_quiet_solo_run(run):
    assert "--node-rank $RANK" in run.run("true", env={"WORLD_SIZE": 4}, code=2).err
    assert run.run("--standalone", "sh", "-c", "echo $WORLD_SIZE", env={"WORLD_SIZE": 4}).out == "1\n"


def test_a_world_size_that_only_repeats_this_machines_ranks_is_harmless(run):
    env = {"WORLD_SIZE": 2, "CUDA_VISIBLE_DEVICES": "0,1"}
    for flags in ([], ["--nproc_per_node=2"], ["--nnodes=1", "--nproc_per_node=2", "--master_addr=head.invalid"]):
        assert "this node only" in run.run(*flags, "--dry-run", "true", env=env).out
    assert run.run("--nproc_per_node=2", "printenv", "RANK", env=env).lines == ["0", "1"]
    for pod in ({"RANK": 0}, {"NODE_RANK": 0}, {"JOB_COMPLETION_INDEX": 1}, {"WORLD_SIZE": 4}):
        assert "one of several nodes" in run.run("--nproc_per_node=2", "true", env=env | pod, code=2).err


def test_a_mistyped_gpu_list_is_named_with_its_meaning(run):
    env, meaning = {"CUDA_VISIBLE_DEVICES": "0-2"}, "CUDA_VISIBLE_DEVICES is '0-2', which means only GPU 0"
    assert meaning in run.run("true", env=env).err
    assert meaning in run.run("--nproc-per-node", 3, "true", env=env, code=125).err


def test_a_warning_about_the_options_is_printed_once_and_the_job_runs(run):
    job = run.run("--nnodes", 2, "--launcher", "local", "echo", "--tee", 3)
    assert job.lines == ["--tee 3"] * 2 and job.err.count("--tee goes to the program") == 1
    step = {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "n[1-2]", "SLURM_TASKS_PER_NODE": "1(x2)"}
    for rank in (0, 1):
        plan = run.run("--dry-run", "echo", "--tee", env={**step, "SLURM_PROCID": rank, "SLURM_NODEID": rank}).out
        assert ("--tee goes to the program" in plan) == (rank == 0)


@pytest.mark.parametrize(
    ("word", "slip"),
    [
        ("\u2013nproc_per_node=2", "typographic dash"),
        ("\u00a0--nnodes", "no-break space"),
        (" ", "after a backslash"),
        (" --nnodes", "after a backslash"),
        ("python3 a.py --lr 1", "remove the quotes"),
        ("LR=0.1.sh", "LR=... stands where"),
    ],
)
def test_a_stray_word_is_explained_unless_a_program_has_that_name(run, word, slip):
    assert slip in run.run(word, "train", code=127).err
    run.script(word, "#!/bin/sh\necho ran\n")
    assert run.run(word).out == "ran\n"


def test_a_stray_value_before_a_script_is_explained(run):
    run.script("train.py", "")
    advice = "If 'train.py' is the program, an option before it"
    assert advice in run.run("--rdzv-endpoint", "::1", "127.0.0.1:29503", "train.py", code=127).err
    assert advice in run.run(run.script("hosts", "a.invalid\n", 0o644), "train.py", code=126).err
    assert " is the program" not in run.run("absent.py", "train.py", code=127).err


def test_a_dry_run_explains_and_starts_nothing(run):
    flags = ["--hosts", "a.invalid:4,b.invalid", "touch", "ran"]
    plan = json.loads(run.run("--dry-run=json", *flags).out)
    assert plan["source"] == "hosts"
    assert plan["nodes"] == [{"host": "a.invalid", "ranks": 4}, {"host": "b.invalid", "ranks": None}]
    assert "because: --hosts was given" in run.run("--dry-run", *flags).out
    assert not (run.folder / "ran").exists()


def test_the_help_and_the_manual_have_the_same_options(run):
    manual = re.findall(r"`(--[\w-]+)", (ROOT / "docs/options.md").read_text())
    options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", run.run("--help").out, re.MULTILINE)
    assert set(options) == set(manual) - {"--nproc_per_node", "--local_rank"}  # A spelling, and what a rank is given.


@pytest.mark.parametrize(
    ("value", "is_on"),
    [(value, True) for value in ("True", "yes", "on", "2")]
    + [(value, False) for value in ("FALSE", "no", "off", "0", "")],
)
def test_the_variables_of_all_switches_take_the_same_values(run, value, is_on):
    assert run.run("echo", "ran", env={"DLAUNCH_DRY_RUN": value}).out.startswith("start: " if is_on else "ran")
    assert run.run("echo", "ran", env={"DLAUNCH_LABEL": value}).out.startswith("[0@" if is_on else "ran")
    run.run("--nnodes", 2, "--launcher", "local", "--dry-run", "true", env={"PET_STANDALONE": value}, code=2 * is_on)


@pytest.mark.parametrize(
    ("arguments", "no_kill", "rank", "warning"),
    [
        (["--spares", 1], None, 0, "spares may not help"),
        (["--nnodes", 2], None, 0, "spares may not help"),
        (["--nnodes", "2:3"], "off", 0, "--nnodes MIN:MAX may not help"),
        (["--spares", 1], "set", 0, None),
        (["--spares", 1], None, 1, None),
        ([], None, 0, None),
    ],
)
def test_the_first_task_of_srun_warns_that_recovery_needs_no_kill(run, arguments, no_kill, rank, warning):
    step = {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "n[1-3]", "SLURM_TASKS_PER_NODE": "1(x3)"}
    env = {**step, "SLURM_PROCID": rank, "SLURM_NODEID": rank, "SLURM_NO_KILL": no_kill}
    plan = run.run("--dry-run", *arguments, "true", env=env).out
    assert re.findall(r"warning: (.* may not help): .* --no-kill", plan) == ([warning] if warning else [])


def test_the_variable_of_every_switch_refuses_a_word_that_means_neither(run):
    switches = re.findall(r"^  (?:-\w, )?--([\w-]+)  ", run.run("--help").out, re.MULTILINE)
    assert {"dry-run", "label", "quiet"} < set(switches)
    for name in set(switches) - {"help", "version"}:
        variable = "DLAUNCH_" + name.upper().replace("-", "_")
        assert f"{variable} takes " in run.run("true", env={variable: "maybe"}, code=2).err
