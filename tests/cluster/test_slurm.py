"""Real Slurm, in all three habits. The GPUs are device files that Slurm accounts for, and nothing more."""

import os
import re
import shlex
import signal
import sys

import pytest

from support.cluster import cluster_of
from support.peers import (
    DESCRIBE,
    LISTEN,
    assert_all_reduced,
    assert_trained,
    column,
    described,
    missing,
    require_modules,
)
from support.processes import PROGRAMS, ROOT, SHORT_TIMEOUT, await_condition, signal_all
from support.slurm import Batch

DESCRIBER = shlex.join(map(str, DESCRIBE))
LISTENER = shlex.join(map(str, LISTEN))


@pytest.fixture
def slurm_with_cgroups(slurm_version):
    if not os.path.isdir("/sys/fs/cgroup/freezer"):
        missing("the cgroup v1 freezer")
    with cluster_of(2, "--slurm=cgroup", *slurm_version) as cluster:
        yield cluster


@pytest.fixture(params=["slurm", "slurm_with_cgroups"], ids=["linuxproc", "cgroup"])
def tracked(request, slurm_version):
    """A cluster with each kind of process tracking."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def sbatch(run, slurm):
    return lambda *arguments, **options: Batch(run, slurm, *arguments, **options)


@pytest.fixture
def login(run, slurm):
    path = {"PATH": f"{slurm.folder}/bin:{run.env['PATH']}"}
    return lambda command, **options: run.spawn(*slurm.on("login"), *shlex.split(command), env=path, **options)


@pytest.mark.parametrize("example", ["train.sbatch", "task-per-gpu.sbatch"])
def test_pytorch_with_the_example_scripts(sbatch, project, example):
    assert_all_reduced(4, sbatch(str(ROOT / "configs" / example)).finish())


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
@pytest.mark.parametrize("command", ["dlaunch --nproc-per-node 2", "srun -n2 --ntasks-per-node=1 dlaunch"])
def test_frameworks_follow_dlaunch_and_not_slurms_task_count(sbatch, new_torch, framework, command):
    require_modules(new_torch, framework)
    job = sbatch("-N2 --ntasks-per-node=3", f"{command} {PROGRAMS}/with_{framework}.py").finish()
    assert_trained(2 if command.startswith("srun") else 4, job.out)


def test_tasks_that_share_an_output_report_once(login):
    job = login("srun -N3 --ntasks-per-node=2 dlaunch sh -c '[ $RANK = 3 ] || exec sleep 600; echo why >&2; exit 9'")
    assert job.finish(9).err.count("dlaunch:   | why") == 1


def test_pytorch_on_two_nodes_of_two_ranks(sbatch, project):
    assert_all_reduced(4, sbatch("-N2", "dlaunch --nnodes 2 --nproc-per-node 2 train.py").finish())


def test_pytorch_with_one_task_per_node(login, project):
    assert_all_reduced(4, login("srun -N2 --gres=gpu:2 dlaunch train").finish())


@pytest.mark.parametrize(
    ("options", "gpus", "cpus"),
    [
        ("-N2 --gres=gpu:3", [3, 3], [1, 1]),
        ("-N2 --ntasks-per-node=4 --gpus-per-task=1 --cpus-per-task=2", [4, 4], [8, 8]),
        ("-N2 --gpus=11", [8, 3], [1, 1]),
        ("-N3 -n8 --gpus-per-task=1", [6, 1, 1], [6, 1, 1]),
        ("-N2 --gpus-per-node=2 --ntasks-per-gpu=1 --mem=2000", [2, 2], [2, 2]),
        ("-N2 --exclusive --gpus-per-node=8 --distribution=cyclic", [8, 8], [32, 32]),
        ("-N2 --gres=gpu:2 --export=NONE", [2, 2], [1, 1]),
        ("-N2 -n6", [0, 0], [5, 1]),
        ("-N1 --gres=gpu:2", [2], [1]),
    ],
)
def test_each_agent_gets_all_that_its_node_was_granted(slurm, sbatch, options, gpus, cpus):
    ranks = described(sbatch(options, f"{slurm.dlaunch} {DESCRIBER}").finish())
    firsts = [rank["env"] for rank in ranks if rank["env"]["DLAUNCH_LOCAL_RANK"] == "0"]
    assert [int(env["LOCAL_WORLD_SIZE"]) for env in firsts] == [max(count, 1) for count in gpus]
    assert [len(env.get("CUDA_VISIBLE_DEVICES", "").replace(",", "")) for env in firsts] == gpus
    assert [int(env["SLURM_CPUS_ON_NODE"]) for env in firsts] == cpus


def test_ranks_of_a_fan_out_see_slurms_task_variables_as_srun_would_set_them(sbatch):
    names = ["PROCID", "LOCALID", "NODEID", "GTIDS", "NTASKS", "NPROCS", "NNODES", "TASKS_PER_NODE", "NTASKS_PER_NODE"]
    names += ["STEP_NUM_TASKS", "STEP_TASKS_PER_NODE", "STEP_NUM_NODES", "CPUS_PER_TASK", "GPUS_PER_NODE"]
    echo = "sh -c 'echo $0 " + " ".join(f"$SLURM_{name}" for name in names) + "'"
    job = sbatch("-N2 --ntasks-per-node=3 -c2 --gpus-per-node=3", f"srun {echo} srun; dlaunch -q {echo} ours").finish()
    ours, theirs = ([line[5:] for line in job.lines if line.startswith(name)] for name in ("ours ", "srun "))
    assert ours == theirs and len(ours) == 6


def test_a_heterogeneous_job_uses_every_component(run, sbatch):
    script = run.script(
        "het", f"#!/bin/sh\n#SBATCH -N1 --gres=gpu:1\n#SBATCH hetjob\n#SBATCH -N2 --gres=gpu:2\ndlaunch {DESCRIBER}"
    )
    assert column(described(sbatch(str(script)).finish()), "NODE_RANK") == ["0", "1", "1", "2", "2"]


def test_salloc_and_a_part_of_the_allocation(login):
    for flags, hosts in (("", 3), ("--nnodes 2", 2), ("--exclude node01", 2)):
        ranks = described(login(f"salloc -w node[01-03] --gres=gpu:2 dlaunch {flags} {DESCRIBER}").finish())
        assert (len(ranks), len({rank["host"] for rank in ranks})) == (2 * hosts, hosts)


GRANT = "sh -c 'echo $RANK $(hostname) ${CUDA_VISIBLE_DEVICES:-all}'"


@pytest.mark.parametrize(
    "start",
    ["dlaunch --hosts node02,node01", "dlaunch --hosts 10.77.0.2,10.77.0.1"],
)
def test_a_host_list_gives_one_job_on_the_granted_gpus(login, start):
    # Another job holds the first GPU of node02.
    other = login("salloc -w node02 --gres=gpu:1 sh -c 'echo granted; read _'", stdin=-1)
    other.wait_for("granted")
    job = login(f"salloc -w node[01-02] --gres=gpu:1 {start} {GRANT}").finish()
    assert sorted(job.lines) == ["0 node02 1", "1 node01 0"] and "dlaunch:" not in job.messages
    other.popen.stdin.close()
    other.finish(None)


def test_tasks_that_each_get_a_host_list_run_one_job(login):
    job = login("srun -w node[01-02] --kill-on-bad-exit=0 dlaunch --hosts node01,node02 printenv RANK").finish(2)
    assert job.lines == ["0", "1"] and "once, without srun" in job.err


def test_a_script_may_leave_dlaunch_to_its_first_task(run, login):
    first_only = run.script("first", '#!/bin/sh\n[ $SLURM_PROCID != 0 ] || dlaunch --hosts node01,node02 "$@"')
    start = f"salloc -w node[01-02] --gres=gpu:1 srun {first_only}"
    assert sorted(login(f"{start} {GRANT}").finish().lines) == ["0 node01 0", "1 node02 0"]
    # A shell may replace itself with dlaunch, which then has Slurm for its parent.
    script = "[ $SLURM_PROCID != 0 ] || exec dlaunch --hosts node01,node02 --launcher ssh printenv RANK"
    assert sorted(login(f"srun -w node[01-02] sh -c '{script}'").finish().lines) == ["0", "1"]


def test_a_host_list_does_not_wait_for_the_jobs_other_steps(sbatch):
    hold = "srun sh -c 'touch held; until [ -e end ]; do sleep 0.1; done' & until [ -e held ]; do sleep 0.1; done"
    job = sbatch("-w node[01-02] --gres=gpu:1", f"{hold}; dlaunch -q --hosts node01,node02 {GRANT}; touch end; wait")
    assert sorted(job.finish().lines) == ["0 node01 0", "1 node02 0"]


def test_a_single_task_fans_out_beside_its_own_step(login):
    job = login(f"salloc -w node[01-02] --gres=gpu:1 srun -N1 -n1 dlaunch --hosts node01,node02 {GRANT}")
    assert sorted(job.finish().lines) == ["0 node01 0", "1 node02 0"]


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_OVERLAP=1",
        "SLURM_STEP_GRES=none SLURM_GRES=none SLURM_EXCLUSIVE=",
        "SLURM_HINT=nomultithread SLURM_OVERCOMMIT=1 SLURM_UNBUFFEREDIO=1 SLURM_THREADS_PER_CORE=1",
    ],
)
def test_variables_that_srun_reads_take_nothing_from_the_agents(sbatch, variables):
    show = "sh -c '[ $LOCAL_RANK != 0 ] || echo $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE $SLURM_JOB_NAME'"
    job = sbatch("-N2 --gpus=11 --mincpus=2 --job-name=mine", f"{variables} dlaunch -q {show}").finish()
    assert job.lines == ["0,1,2 2 mine", "0,1,2,3,4,5,6,7 2 mine"]


def test_the_task_that_has_an_arrays_id_gets_its_own_gpus(run, sbatch):
    # On node02 Slurm gives the first task one GPU, and the second seven.
    script = "dlaunch -q --hosts node02 printenv SLURM_ARRAY_TASK_ID; until [ -e end ]; do sleep 0.1; done"
    job = sbatch("-w node[01-02] --array=1-2 --gpus=8 --open-mode=append", script)
    job.wait_for("\n", 8)
    (run.folder / "end").touch()
    assert job.finish().lines == ["1"] + ["2"] * 7


def test_an_overlapping_step_gets_unequal_numbers_of_gpus(sbatch):
    job = sbatch("-N4 --gpus=18", "SLURM_OVERLAP=1 dlaunch -q printenv NODE_RANK").finish()
    assert [job.lines.count(str(node)) for node in range(4)] == [8, 8, 1, 1]


def test_resources_beside_gpus_reach_the_agents_and_shards_may_be_shared(run, slurm_version):
    with cluster_of(2, "--slurm", "--more-gres", *slurm_version) as cluster:

        def output(options, script):
            return Batch(run, cluster, options, script).finish().out

        show_step = "dlaunch -q sh -c '[ $RANK != 0 ] || scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID'"
        assert re.search("TresPerNode=gres[:/]nic:3", output("-N2 --gres=gpu:2,nic:3", show_step))
        assert output("-N2 --exclusive --gres=gpu:8", "dlaunch -q echo ran") == "ran\n" * 16
        without_scontrol = f"mkdir only; ln -s $(which srun) only; PATH=$PWD/only {cluster.dlaunch} -q /bin/echo ran"
        assert output("-N2 --gres=shard:2", f"dlaunch -q echo ran; {without_scontrol}") == "ran\n" * 4
        shared = output("-N1 -n2 --gres=shard:2", "srun dlaunch echo ran")
        assert shared.count("ran\n") == 2 and shared.count("may share a GPU") == 1


def test_crays_variables_do_not_hide_srun(login):
    # What the cray_shasta plugin of Slurm 23.02 sets; this Slurm has none.
    cray = "PALS_RANKID=$SLURM_PROCID PALS_LOCAL_RANKID=$SLURM_LOCALID PALS_APID=1.0 PMI_RANK=$SLURM_PROCID PMI_SIZE=3"
    assert login(f"srun -N2 -n3 sh -c '{cray} dlaunch dlaunch-hello'").finish().out.count("add up to 3") == 3


@pytest.mark.parametrize("each", [1, 2])
def test_nnodes_may_be_the_number_of_tasks(login, each):
    flags = f"--nnodes 4 --nproc_per_node {each} --rdzv_id 1 --rdzv_backend c10d --rdzv_endpoint node01:29500"
    job = login(f"srun -w node[01-02] -n4 --gpus-per-task={each} dlaunch {flags} printenv RANK").finish()
    assert sorted(job.lines) == [str(rank) for rank in range(4 * each)]


@pytest.mark.parametrize("endpoint", ["10.89.0.1", "10.89.0.3"])
def test_tasks_meet_at_an_endpoint_on_a_second_network(slurm, login, endpoint):
    def change_addresses(verb):
        for node in (1, 2, 3):
            slurm.shell(f"node0{node}", f"ip address {verb} 10.89.0.{node}/24 dev eth0")

    change_addresses("add")
    try:
        for flags in (f"--rdzv-backend c10d --rdzv-endpoint {endpoint}:29500", f"--master-addr {endpoint}"):
            job = login(f"srun -w node[01-03] dlaunch --nnodes 3 {flags} dlaunch-hello").finish()
            assert job.out.count("add up to 3") == 3
    finally:
        change_addresses("del")


def test_a_shell_from_srun_pty_fans_out(slurm, login):
    command = "srun -N2 --gres=gpu:2 --pty sh -c '[ $SLURM_PROCID != 0 ] || dlaunch dlaunch-hello; true'"
    assert login(f"script -qec {shlex.quote(command)} /dev/null").finish().out.count("add up to 6") == 4


def test_a_job_submitted_from_a_step_ignores_the_stale_variables(run, slurm, login):
    login(
        "srun -N2 sh -c '[ $SLURM_PROCID != 0 ] || sbatch --wait -N2 -o inner.out --wrap \"dlaunch dlaunch-hello\"'"
    ).finish()
    assert (run.folder / "inner.out").read_text().count("add up to 1") == 2


@pytest.mark.parametrize("options", ["-N2 --ntasks-per-node=2", "-N3 -n8 -m cyclic", "-N2 -n3", "-N1 -n3"])
def test_each_task_keeps_its_rank_when_nodes_have_several(login, options):
    ranks = described(login(f"srun {options} --gres=gpu:8 dlaunch {DESCRIBER}").finish())
    ours = column(ranks, "RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "NNODES")
    assert ours == column(ranks, "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_NTASKS", "SLURM_NNODES")
    hosts = [rank["host"] for rank in ranks]
    assert column(ranks, "LOCAL_WORLD_SIZE") == [str(hosts.count(host)) for host in hosts]
    assert len(set(column(ranks, "MASTER_ADDR", "MASTER_PORT", "DLAUNCH_JOB_ID"))) == 1


def test_a_task_that_sees_one_gpu_calls_it_device_0(login):
    # This Slurm confines nothing, so the renumbering that a device cgroup would do is done by hand.
    for renumber in ("", "env CUDA_VISIBLE_DEVICES=0"):
        job = login(f"srun -N2 --ntasks-per-node=2 --gpus-per-task=1 {renumber} dlaunch {DESCRIBER}").finish()
        assert (
            column(described(job), "LOCAL_RANK", "DLAUNCH_LOCAL_RANK", "DLAUNCH_DEVICE")
            == [tuple("000"), tuple("010")] * 2
        )
        assert job.messages.count("dlaunch:") == 1 and "can cost NVLink" in job.err


def test_a_task_keeps_all_the_gpus_that_are_its_own(login):
    ranks = described(login(f"srun -N1 -n3 --gpus-per-task=2 dlaunch {DESCRIBER}").finish())
    assert column(ranks, "CUDA_VISIBLE_DEVICES", "DLAUNCH_DEVICE") == [("0,1", "0"), ("2,3", "0"), ("4,5", "0")]


@pytest.mark.parametrize("gpus", [1, 2])
def test_more_tasks_than_gpus_is_caught(login, gpus):
    job = login(f"srun -N1 -n3 --gres=gpu:{gpus} dlaunch echo ran").finish(125)
    assert f"3 ranks on {gpus} GPU" in job.err and "--oversubscribe" in job.err and job.out == ""


def test_the_doctor_examines_the_allocation(login):
    report = login("salloc -N3 dlaunchctl doctor").finish().out
    assert report.count(" ok\n") == 3 and "No problem found" in report


def test_several_tasks_with_several_ranks_each_is_explained(login):
    error = login("srun -N2 -n3 dlaunch --nproc-per-node 4 true").finish(2).err
    assert (
        "srun --ntasks-per-node=1 dlaunch --nproc-per-node 4" in error and "srun --ntasks-per-node=4 dlaunch" in error
    )


def test_a_torchrun_script_works_with_the_word_replaced(sbatch):
    flags = "--nnodes 2 --nproc_per_node 2 --rdzv_id $SLURM_JOB_ID --rdzv_backend c10d --rdzv_endpoint node02:29500"
    static = "--nnodes 2 --nproc_per_node 2 --node_rank \\$SLURM_PROCID --master_addr node01 --master_port 29501"
    job = sbatch("-w node[01-02]", f'srun dlaunch {flags} dlaunch-hello && srun sh -c "dlaunch {static} dlaunch-hello"')
    assert job.finish().out.count("add up to 6") == 8


@pytest.mark.parametrize("master", ["node01", "10.77.0.1", "node02"])
def test_tasks_can_meet_at_any_of_their_hosts(login, master):
    job = login(f"srun -w node[01-02] -n4 dlaunch --master-addr {master} --master-port 29502 dlaunch-hello")
    assert len(job.finish().lines) == 4


def test_tasks_that_would_each_run_alone_are_warned(login):
    assert login("srun -N2 dlaunch --master-addr localhost true").finish().err.count("a job of its own") == 1


def test_peers_agree_on_a_port_when_their_first_choices_are_taken(run, login):
    # One is held by a server that never answers, the other by a socket that does not listen.
    squatter = run.script(
        "squat.py",
        """
import json, os, socket, subprocess
ports = json.loads(subprocess.check_output(["dlaunch", "--dry-run=json", "true"]))["daemon"]["ports"]
silent, bound = socket.create_server(("", ports[0])), socket.socket()
bound.bind(("", ports[1]))
subprocess.run(["dlaunch", "dlaunch-hello"], check=True)
""",
    )
    assert len(login(f"srun -N3 {sys.executable} {squatter}").finish().lines) == 3


def test_steps_array_tasks_and_jobs_can_share_nodes_and_need_no_scontrol(run, slurm, sbatch):
    steps = f"for i in 1 2 3; do srun --overlap env PATH=/nowhere {slurm.dlaunch} {slurm.hello} & done; wait"
    jobs = [sbatch(f"-w node[01-02] --open-mode=append {options}", steps) for options in ("--array=1-2", "")]
    assert [job.finish().out.count("add up to 1") for job in jobs] == [12, 6]


def test_a_host_outside_the_allocation_cannot_join(run, slurm, login):
    late = run.script("late", '#!/bin/sh\n[ $SLURM_PROCID = 0 ] || { read -r _; }\nexec dlaunch "$@"')
    flags = "--rdzv-id known --master-port 29555"
    job = login(f"srun -w node[01-02] {late} {flags} dlaunch-hello", stdin=-1)
    job.wait_for(r"missing: node rank 1 \(node02\)")
    outsider = [slurm.dlaunch, *flags.split(), "--nnodes", 2, "--node-rank", 1, "--master-addr", "node01", "true"]
    assert "not the address of a host of the allocation" in run.spawn(*slurm.on("node03"), *outsider).finish(125).err
    job.popen.stdin.close()
    assert len(job.finish().lines) == 2


def test_a_missing_dlaunch_on_one_node_is_reported_at_once(slurm, sbatch):
    job = sbatch("-N2", "cp $(which dlaunch) /run/dlaunch; /run/dlaunch echo ran").finish(125)
    assert "No such file or directory" in job.out and "ran\n" not in job.out


def test_a_failed_rank_gives_the_job_its_exit_code(sbatch):
    for start in ("", "srun"):
        job = sbatch("-N2", f"{start} dlaunch sh -c '[ $RANK = 1 ] && exit 13; exec sleep 600'").finish(13)
        assert "dlaunch: rank 1 on node" in job.out


def test_an_ordinary_user_can_do_it_all(slurm, sbatch):
    script = (
        "dlaunch dlaunch-hello && srun dlaunch dlaunch-hello && srun -N2 -n2 --ntasks-per-node=1 dlaunch dlaunch-hello"
    )
    job = sbatch("-N2 --ntasks-per-node=2 --gres=gpu:2", script, where=slurm.as_researcher("login"))
    assert job.finish().out.count("add up to 6") == 12


def test_ctrl_c_in_an_salloc_shell_reaches_the_ranks_and_not_srun(slurm, login):
    job = login(f"salloc -N2 sh -c 'echo launcher $$; exec dlaunch {LISTENER} INT=0'")
    job.ready(2)
    os.kill(int(job.wait_for(r"launcher (\d+)")[0]), signal.SIGINT)
    assert job.finish(130).out.count("got INT") == 2


def test_every_node_cleans_up_when_the_launcher_is_killed(run, slurm, login):
    job = login(f"salloc -N2 sh -c 'dlaunch {LISTENER} & echo launcher $!; read _'", stdin=-1)
    job.ready(2)
    os.kill(int(job.wait_for(r"launcher (\d+)")[0]), signal.SIGKILL)
    slurm.await_no_agents()
    job.popen.stdin.close()
    job.finish(None)
    run.await_nothing_left()


FORMS = {
    "fan-out": ("-N2 --gres=gpu:2", "dlaunch"),
    "task per node": ("-N2 --gres=gpu:2", "srun dlaunch"),
    "task per gpu": ("-N2 --ntasks-per-node=2", "srun dlaunch"),
}


@pytest.mark.parametrize("form", FORMS)
def test_slurms_signals_reach_every_rank_once(run, tracked, form):
    options, command = FORMS[form]
    # The ranks write to a file of their own, and never exit: only Slurm's SIGKILL ends the chance of a second signal.
    job = Batch(run, tracked, options, f"{command} sh -c 'exec {LISTENER} >>heard'")
    heard = run.folder / "heard"

    def count(text):
        return heard.read_text().count(text) if heard.exists() else 0

    await_condition(lambda: count("ready") == 4, "the ranks")
    tracked.shell("login", f"scancel --signal=USR1 {job.id}")
    await_condition(lambda: count("got USR1") >= 4, "USR1")
    tracked.shell("login", f"scancel {job.id}")
    job.finish(None)
    lines = sorted(line for line in heard.read_text().splitlines() if line.startswith("got"))
    assert lines == [f"got {name} {rank}" for name in ("TERM", "USR1") for rank in range(4)], job
    tracked.await_no_agents()


def test_slurms_warning_reaches_the_program_in_a_script_once(run, tracked):
    job = Batch(run, tracked, "-N2", f"dlaunch sh -c '{LISTENER} USR2=0; true'")
    job.wait_for("ready", 2)
    tracked.shell("login", f"scancel --signal=USR1 {job.id}")
    job.wait_for("got USR1", 2)
    tracked.shell("login", f"scancel --signal=USR2 {job.id}")
    assert [job.finish().out.count(f"got {name}") for name in ("USR1", "USR2")] == [2, 2]


@pytest.mark.long
def test_a_warning_and_then_the_time_limit_reach_every_rank(run, tracked):
    # Slurm looks at time limits twice a minute, so the three forms share the wait.
    rank = f"sh -c 'exec {LISTENER} TERM=0 >>heard$SLURM_JOB_ID'"
    jobs = [
        Batch(run, tracked, f"{options} --time=60 --signal=USR1@30", f"{start} {rank}")
        for options, start in FORMS.values()
    ]
    for job in jobs:
        heard = run.folder / f"heard{job.id}"
        await_condition(lambda heard=heard: heard.exists() and heard.read_text().count("ready") == 4, "the ranks")
        tracked.shell("login", f"scontrol update JobId={job.id} TimeLimit=1")
    for job in jobs:
        heard = run.folder / f"heard{job.finish(None).id}"
        lines = sorted(line for line in heard.read_text().splitlines() if line.startswith("got"))
        assert lines == [f"got {name} {rank}" for name in ("TERM", "USR1") for rank in range(4)], job


@pytest.mark.long
@pytest.mark.parametrize("command", ["dlaunch", "srun dlaunch"])
def test_a_job_resumes_after_a_suspension_that_is_longer_than_its_lease(run, tracked, command):
    job = Batch(run, tracked, "-N2", f"{command} --heartbeat-timeout {2 * SHORT_TIMEOUT} {LISTENER} USR1=0")
    job.wait_for("ready", 2)
    tracked.shell("login", f"scontrol suspend {job.id}")
    run.outlast(3 * SHORT_TIMEOUT + 2)  # Slurm waits 2 s between TSTP and STOP.
    tracked.shell("login", f"scontrol resume {job.id}")
    run.outlast(2 * SHORT_TIMEOUT + 1)  # A lease that was not renewed would end by now.
    signal_all(map(int, re.findall(r"ready \d+ (\d+)", job.text())), signal.SIGUSR1)
    assert job.finish().out.count("got USR1") == 2 and "heartbeat" not in job.out
