"""Lines written for mpirun, and configs/mpijob.yaml, over real sshd and Slurm. Kubeflow's operator does not run."""

import re

import pytest

from support.processes import ROOT, await_condition

MANIFEST = (ROOT / "configs/mpijob.yaml").read_text()
COMMAND = [word.strip('"') for word in re.search(r"command: \[(.*)\]", MANIFEST)[1].split(", ")]
SLOTS = int(re.search(r"slotsPerWorker: (\d+)", MANIFEST)[1])
WORKERS = [f"train-worker-{index}.train-worker.default.svc" for index in range(2)]
WORKER_ADDRESSES = "".join(f"10.77.0.{node} {name}\n" for node, name in enumerate(WORKERS, 1))
# One write, since an unbuffered print makes one for each piece.
TRAIN = r"""
import os
os.write(1, f"{os.environ['RANK']} {os.uname().nodename} {os.environ['NCCL_DEBUG']}\n".encode())
"""

# For each mpiImplementation: a line of the hostfile, and the variables for that file, for ssh and for the slots.
OPERATOR = {
    "OpenMPI": (
        "{} slots={}",
        "OMPI_MCA_orte_default_hostfile",
        "OMPI_MCA_plm_rsh_args",
        "OMPI_MCA_orte_set_default_slots",
    ),
    "Intel": ("{}:{}", "I_MPI_HYDRA_HOST_FILE", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "I_MPI_PERHOST"),
    "MPICH": ("{}:{}", "HYDRA_HOST_FILE", "HYDRA_LAUNCH_EXTRA_ARGS", None),
}


def say(*names):
    return ["sh", "-c", "echo $RANK/$WORLD_SIZE $(hostname) " + " ".join(f"${name}" for name in names)]


def launcher_variables(run, implementation):
    line, hostfile, ssh_arguments, slots = OPERATOR[implementation]
    hosts = run.script("hostfile", "".join(line.format(name, SLOTS) + "\n" for name in WORKERS), 0o444)
    variables = {"K_MPI_JOB_ROLE": "launcher", "NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
    return variables | {hostfile: hosts, ssh_arguments: "-o ConnectionAttempts=10"} | ({slots: SLOTS} if slots else {})


def start_launcher(run, cluster, variables, *flags):
    run.script("train.py", TRAIN)
    assert COMMAND[0] == "dlaunch"
    return run.spawn(*cluster.on("login"), cluster.dlaunch, *flags, *COMMAND[1:], env=variables)


def assert_every_slot_ran(job):
    assert sorted(job.finish().lines) == sorted(f"{rank} node0{rank // SLOTS + 1} WARN" for rank in range(2 * SLOTS))


def test_a_line_for_open_mpi(run, hosts):
    line = "--allow-run-as-root -np 3 -H node02:2,node01:2,absent:2 -bind-to none -map-by slot -x A=b -mca btl ^openib"
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *line.split(), *say("A", "OMPI_MCA_btl")).finish()
    assert sorted(job.lines) == ["0/3 node02 b ^openib", "1/3 node02 b ^openib", "2/3 node01 b ^openib"]


def test_peers_take_their_shares_of_a_total(run):
    peers = run.peers(2, "-np", 3, "sh", "-c", "echo $RANK/$WORLD_SIZE")
    assert [sorted(peer.finish().lines) for peer in peers] == [["0/3", "1/3"], ["2/3"]]


def test_a_line_for_hydra(run, hosts):
    line = "-n 4 -ppn 2 -hosts node01,node02 -genv A b"
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *line.split(), *say("A")).finish()
    assert sorted(job.lines) == ["0/4 node01 b", "1/4 node01 b", "2/4 node02 b", "3/4 node02 b"]


def test_ssh_gets_the_arguments_of_an_mca_parameter_and_a_closed_port_is_final_outside_an_mpijob(run, hosts):
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, "-np", 1, "-H", "node01", "-mca", "plm_rsh_args", "-p 1", "true")
    assert "port 1: Connection refused" in job.finish(125).err


@pytest.mark.parametrize(("start", "flags"), [(["-N3"], ["-N", 2]), (["-N2", "srun"], [])], ids=["fan-out", "tasks"])
def test_an_uneven_total_in_slurm(run, slurm, start, flags):
    job = run.spawn(*slurm.on("login"), "salloc", "--quiet", *start, slurm.dlaunch, "-np", 3, *flags, *say())
    assert sorted(job.finish().lines) == ["0/3 node01", "1/3 node01", "2/3 node02"]


def test_the_mpijob_runs_under_each_implementation_and_waits_for_late_workers(run, fresh):
    fresh.write_hosts("login", WORKER_ADDRESSES)
    for implementation in OPERATOR:
        assert_every_slot_ran(start_launcher(run, fresh, launcher_variables(run, implementation)))

    # The second worker has no name at first, and then no sshd. One try for each login keeps ssh from waiting itself.
    variables = launcher_variables(run, "OpenMPI") | {"OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=1"}
    fresh.write_hosts("login", WORKER_ADDRESSES.splitlines(keepends=True)[0])
    job = start_launcher(run, fresh, variables, "--join-timeout", "1s").finish(124)
    assert WORKERS[1] in job.err

    fresh.write_hosts("login", WORKER_ADDRESSES)
    fresh.firewall("node02", "tcp dport 22 counter reject with tcp reset")
    job = start_launcher(run, fresh, variables)
    refusals = re.compile(r"counter packets ([2-9]|\d\d)")
    await_condition(lambda: refusals.search(fresh.shell("node02", "nft list table inet test")), "two refused logins")
    fresh.shell("node02", "nft delete table inet test")
    assert_every_slot_ran(job)
