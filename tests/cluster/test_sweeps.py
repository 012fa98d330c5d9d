"""Several commands share out an allocation or a list of hosts.

Slurm and ssh are real. Slurm's GPUs are device files, and the others come from a stand-in for NVML.
"""

import re
import shlex
import signal

import pytest

from support.processes import FOR_TESTS, PROGRAMS, free_port, signal_all
from support.slurm import Batch
from support.sweeps import HOLD, SHARES, SHOW, Rank, end, gpus_of, holding, kill_launcher, ranks_of

HOLDER = shlex.join(HOLD)
WAIT = "--wait-for-gpus"
SMALL = "dlaunch --nnodes 1 --nproc-per-node 2"


class Script:
    """A batch script that runs the lines that it is sent, one at a time."""

    def __init__(self, run, slurm, options):
        self.run = run
        self.orders = run.folder / "orders"
        self.orders.touch()
        self.jobs = 0
        self.batch = Batch(run, slurm, options, f"tail -f {self.orders} | sh")

    def start(self, command, program=HOLDER):
        """Runs it in the background. The result has its output, and the `pid` of its first process."""
        self.jobs += 1
        log = self.run.script(f"log-{self.jobs}", "")
        with self.orders.open("a") as orders:
            orders.write(f"{command} {program} </dev/null >>{log} 2>&1 & echo started $! >>{log}\n")
        return self.run.spawn("tail", "-f", "-s", "0.1", "-n+1", log)

    def signal(self, job, number):
        signal_all([int(job.wait_for(r"^started (\d+)")[0])], number)


@pytest.fixture
def script(run, slurm):
    return lambda options: Script(run, slurm, options)


def every_gpu(hosts, count):
    return [(host, str(gpu)) for host in hosts for gpu in range(count)]


def hosts_of(job, count):
    return sorted({rank.host for rank in ranks_of(job, count)})


@pytest.mark.parametrize(
    ("allocation", "command", "jobs", "ranks", "expected"),
    [
        ("-w node01 --gres=gpu:4", SMALL, 2, 2, every_gpu(["node01"], 4)),
        ("-w node[01-02] --gres=gpu:4", SMALL, 4, 2, every_gpu(["node01", "node02"], 4)),
        ("-w node[01-02] --gpus=10", SMALL, 5, 2, every_gpu(["node01"], 8) + every_gpu(["node02"], 2)),
        ("-N4 --gres=gpu:1", "dlaunch --nnodes 2", 2, 2, every_gpu([f"node0{node}" for node in range(1, 5)], 1)),
        ("-w node[01-02] --gres=gpu:2", "dlaunch --nproc-per-node 1", 2, 2, every_gpu(["node01", "node02"], 2)),
        ("-w node01 --gres=gpu:4", "srun --overlap dlaunch --nproc-per-node 2", 2, 2, every_gpu(["node01"], 4)),
        ("-w node01 -n2 --gres=gpu:4", "srun --overlap -n2 dlaunch", 2, 2, every_gpu(["node01"], 4)),
        ("-w node01 -n2 --gres=gpu:4", "srun --exact -n1 --gpus=2 dlaunch", 2, 2, every_gpu(["node01"], 4)),
    ],
)
def test_a_sweep_in_a_batch_script_uses_every_gpu_once(run, slurm, allocation, command, jobs, ranks, expected):
    batch = Batch(run, slurm, allocation, f"for job in $(seq {jobs}); do {command} {HOLDER} & done; wait")
    batch.wait_for("has ", jobs * ranks)
    found = [Rank(*line.split()) for line in re.findall(r"^has (.*)", batch.text(), re.M)]
    assert sorted(rank.gpu for rank in found) == expected and "warning" not in batch.text(), batch


def test_under_slurm_a_job_that_does_not_fit_starts_or_waits(script):
    batch = script("-w node[01-02] --gres=gpu:2")
    first, second = (holding(batch.start(SMALL), 2) for _ in range(2))
    assert (hosts_of(first, 2), hosts_of(second, 2)) == (["node01"], ["node02"])

    crowding = batch.start("dlaunch --nproc-per-node 1", shlex.join(SHOW))
    assert hosts_of(crowding, 2) == ["node01", "node02"] and crowding.wait_for(SHARES)

    waiting = batch.start(f"{SMALL} {WAIT}")
    waiting.wait_for("waiting for 2 GPUs on 1 node, with room on 0 of 2; the rest is held by job")
    batch.signal(second, signal.SIGKILL)
    assert gpus_of(waiting, 2) == gpus_of(second, 2) and "warning" not in waiting.out


def test_a_job_that_needs_the_whole_allocation_takes_its_turn_in_slurm(script):
    batch = script("-w node[01-02] --gres=gpu:1")
    first = holding(batch.start("dlaunch"), 2)
    second = batch.start("dlaunch")
    second.wait_for("needs the whole allocation, so srun may wait for job")
    second.wait_for("0 of 2 nodes joined")
    batch.signal(first, signal.SIGTERM)
    assert gpus_of(second, 2) == gpus_of(first, 2)


def test_a_job_leaves_the_node_of_a_users_step_for_last(script):
    batch = script("-w node[01-02] --gres=gpu:2")
    batch.start("srun -N1 -n1 -w node01", "sh -c 'echo stepped; exec sleep 600'").wait_for("stepped")
    assert hosts_of(batch.start(SMALL), 2) == ["node02"]


def test_a_job_on_one_node_avoids_the_gpus_of_a_users_step_but_does_not_wait_for_them(script):
    batch = script("-w node01 --gres=gpu:4")
    batch.start("srun --gpus=2", "sh -c 'echo step has $CUDA_VISIBLE_DEVICES; exec sleep 600'").wait_for("has 0,1")
    assert gpus_of(batch.start(f"{SMALL} {WAIT}"), 2) == [("node01", "2"), ("node01", "3")]
    assert gpus_of(batch.start(f"{SMALL} {WAIT}"), 2) == [("node01", "0"), ("node01", "1")]


def test_gpus_that_a_script_has_chosen_stay_on_its_node(script):
    batch = script("-w node[01-02] --gres=gpu:4")
    chosen = [batch.start(f"CUDA_VISIBLE_DEVICES={gpus} {SMALL}") for gpus in ("0,1", "2,3")]
    assert [gpu for job in chosen for gpu in gpus_of(job, 2)] == every_gpu(["node01"], 4)
    others = [batch.start(SMALL) for _ in range(2)]
    assert sorted(gpu for job in others for gpu in gpus_of(job, 2)) == every_gpu(["node02"], 4)


def test_a_job_that_has_moved_leaves_the_port_after_its_own_to_the_next(script):
    batch = script("-w node[01-02] --gres=gpu:4")
    port = free_port()
    holding(batch.start(SMALL), 2)
    assert hosts_of(batch.start(f"{SMALL} --master-port {port}"), 2) == ["node02"]
    assert hosts_of(batch.start(f"{SMALL} --master-port {port + 1}"), 2) == ["node01"]


def test_a_job_whose_gpus_a_script_has_hidden_stays_without_any(script):
    batch = script("-w node[01-02] --gres=gpu:2")
    holding(batch.start(SMALL), 2)
    for hidden in ("", "-1"):
        (rank,) = ranks_of(batch.start(f"CUDA_VISIBLE_DEVICES={hidden} dlaunch --nnodes 1"), 1)
        assert (rank.host, rank.device) == ("node01", "none")


def test_steps_that_each_number_their_gpus_from_0_are_not_confused(script):
    # This Slurm confines nothing, so the renumbering that a device cgroup would do is done by hand.
    batch = script("-w node01 -n2 --gres=gpu:2")
    command = f"srun --exact -n1 --gpus=1 env CUDA_VISIBLE_DEVICES=0 dlaunch {WAIT}"
    assert all("held by" not in holding(batch.start(command), 1).out for _ in range(2))


def test_an_ordinary_user_works_through_a_queue(run, slurm):
    # Each rank locks its GPU, and fails if another has.
    lock = "sh -c 'exec 9>gpu-$SLURM_JOB_ID-$(hostname)-$CUDA_VISIBLE_DEVICES; flock -n 9 && sleep 0.2 && echo ran'"
    sweep = f"for job in $(seq 10); do {SMALL} {WAIT} --gpu-bind single {lock} & done; wait"
    batch = Batch(run, slurm, "-N2 --gres=gpu:4", sweep, where=slurm.as_researcher("login")).finish()
    assert batch.lines.count("ran") == 20 and "warning" not in batch.out, batch


def test_a_job_that_is_alone_asks_slurm_nothing_more(run, slurm):
    calls = run.folder / "calls"
    for program in ("scontrol", "srun"):
        run.script(f"spies/{program}", f'#!/bin/sh\necho {program} "$@" >>{calls}\nexec /usr/bin/{program} "$@"\n')
    Batch(
        run, slurm, "-N3 --gres=gpu:2", f"PATH={run.folder}/spies:$PATH; {SMALL} true; dlaunch --nnodes 2 true"
    ).finish()
    asked, started = calls.read_text().splitlines()
    assert asked.startswith("scontrol -d show job") and started.startswith("srun") and "--overlap" not in started


@pytest.fixture
def with_gpus(run, hosts):
    """Gives logins to node01, node02 and so on this many GPUs each, from the stand-in for NVML."""
    profile = hosts.folder / "home/.bashrc"

    def give(*counts):
        cases = "".join(f"node0{node}) gpus='{'ok ' * count}';; " for node, count in enumerate(counts, 1))
        profile.write_text(
            f'case $(hostname) in {cases}esac\nexport LD_LIBRARY_PATH={FOR_TESTS} STAND_IN_GPUS="$gpus"\n'
        )

    yield give
    profile.unlink(missing_ok=True)


@pytest.fixture
def over_ssh(run, hosts):
    def start(nodes, flags, program=HOLD):
        listed = ["--hosts", f"node[01-0{nodes}]"]
        return run.spawn(*hosts.on("login"), hosts.dlaunch, *listed, *shlex.split(flags), *program)

    return start


def test_a_sweep_over_ssh_uses_every_gpu_once_and_a_killed_launcher_frees_its_own(run, with_gpus, over_ssh):
    with_gpus(4, 2)
    flags = f"--nnodes 1 --nproc-per-node 2 {WAIT}"
    jobs = [over_ssh(2, flags) for _ in range(3)]
    assert sorted(gpu for job in jobs for gpu in gpus_of(job, 2)) == every_gpu(["node01"], 4) + every_gpu(["node02"], 2)
    waiting = over_ssh(2, flags)
    waiting.wait_for("held by")
    kill_launcher(jobs[1], 2)
    assert gpus_of(waiting, 2) == gpus_of(jobs[1], 2)
    assert all("warning" not in job.err for job in end(jobs[0], jobs[2], waiting))
    run.await_nothing_left()


def test_a_sweep_over_ssh_fills_its_first_host_and_tells_of_a_move_to_one_without_gpus(with_gpus, over_ssh):
    with_gpus(4, 0)
    flags = "--nnodes 1 --nproc-per-node 2"
    assert [gpu for _ in range(2) for gpu in gpus_of(over_ssh(2, flags), 2)] == every_gpu(["node01"], 4)
    assert "has left node01 to another, and node02 has no GPU" in over_ssh(2, flags, SHOW).finish().err


def test_jobs_that_have_chosen_the_same_gpus_of_several_hosts_take_turns(with_gpus, over_ssh):
    with_gpus(2, 2)
    lock = ["sh", "-c", 'exec 9>"gpu-$(hostname)-$CUDA_VISIBLE_DEVICES"; flock -n 9 && sleep 0.2']
    jobs = [over_ssh(2, f"{WAIT} --include node01:1@node02:1", lock) for _ in range(3)]
    assert all("warning" not in job.finish().err for job in jobs)


def test_nodes_do_not_seem_to_differ_where_a_job_shares_only_one(with_gpus, over_ssh):
    with_gpus(2, 2)
    holding(over_ssh(2, "--nnodes 1 --nproc-per-node 1"), 1)
    job = over_ssh(2, "--nproc-per-node 1", SHOW).finish()
    assert gpus_of(job, 2) == [("node01", "1"), ("node02", "0")] and job.messages == ""


def test_launchers_on_different_hosts_share_a_nodes_gpus(run, hosts, with_gpus, over_ssh):
    with_gpus(2)
    first = holding(over_ssh(1, "--nproc-per-node 1"), 1)
    command = [hosts.dlaunch, "--hosts", "node01", "--nproc-per-node", 1, WAIT]
    assert gpus_of(run.spawn(*hosts.on("node02"), *command, *HOLD), 1) == [("node01", "1")]
    waiting = run.spawn(*hosts.on("node03"), *command, *SHOW)
    waiting.wait_for("waiting on node01 for 1 GPU")
    end(first)
    assert gpus_of(waiting.finish(), 1) == [("node01", "0")]


def test_jobs_without_gpus_share_out_the_nodes(over_ssh):
    jobs = [over_ssh(4, "--nnodes 2") for _ in range(2)]
    assert sorted(hosts_of(job, 2) for job in jobs) == [["node01", "node02"], ["node03", "node04"]]
    assert re.search(f"{SHARES} nodes.* 1 node, with room on 0 of 4", over_ssh(4, "--nnodes 1", SHOW).finish().err)
    assert over_ssh(4, "", SHOW).finish().messages == ""
    waiting = over_ssh(4, f"--nnodes 1 {WAIT}", SHOW)
    waiting.wait_for("held by")
    end(jobs[1])
    assert hosts_of(waiting.finish(), 1) == hosts_of(jobs[1], 2)[:1]


def test_spares_are_taken_and_an_elastic_job_gets_what_is_free(over_ssh):
    holding(over_ssh(4, "--nnodes 1 --spares 1"), 1)
    assert over_ssh(4, "--nnodes 1:3", ["hostname"]).finish().lines == ["node03", "node04"]


def test_a_sweep_in_a_pbs_job(run, hosts):
    # pbsdsh is a stand-in, and the hosts have no GPUs.
    nodefile = run.script("aux/7.login", "node01\nnode02\nnode03\n", 0o644)
    env = {"PBS_JOBID": "7.login", "PBS_NODEFILE": nodefile, "PBS_TASKNUM": 1, "PATH": f"{PROGRAMS}:{run.env['PATH']}"}
    jobs = [run.spawn(*hosts.on("node01"), hosts.dlaunch, "--nnodes", 1, *HOLD, env=env) for _ in range(3)]
    assert sorted(host for job in jobs for host in hosts_of(job, 1)) == ["node01", "node02", "node03"]
