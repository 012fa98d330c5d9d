"""A wait names its likely cause."""

import sys

import pytest

from support.peers import only_programs
from support.processes import SHORT_TIMEOUT

C10D = ("--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-id", 1)
TWO_NODES = ("-N2", "-w", "node01,node02")


def test_peer_flags_in_a_script_that_forgot_srun(run, slurm):
    log = run.folder / "job.out"
    flags = (*C10D, "--rdzv-endpoint", "node01", "--join-timeout", SHORT_TIMEOUT)
    script = " ".join(map(str, (slurm.dlaunch, *flags, "true")))
    run.spawn(*slurm.on("login"), "sbatch", "--wait", *TWO_NODES, "-o", log, "--wrap", script).finish(124)
    reason = log.read_text().splitlines()[-1]
    assert "missing: 1 more (node02)" in reason and "put srun before dlaunch; or leave out --node-rank" in reason


def test_an_endpoint_on_the_login_node(run, slurm):
    job = run.spawn(*slurm.on("login"), "srun", *TWO_NODES, slurm.dlaunch, *C10D, "--rdzv-endpoint", "login", "true")
    job.wait_for(r"if this wait goes on: login is none of the job's nodes \(node01, node02\).*meet at node01", 2)


def test_an_endpoint_that_no_node_takes_for_its_own(run, hosts):
    peer = run.spawn(*hosts.on("node01"), hosts.dlaunch, *C10D, "--rdzv-endpoint", "login", "true")
    peer.wait_for("node01 does not take login for its own address. If no node does, login is none of the job's nodes")


@pytest.mark.parametrize("has_ssh", [False, True])
def test_a_container_without_srun_is_told_about_srun(run, slurm, has_ssh):
    path = only_programs(run)["PATH"]
    if has_ssh:
        run.script("path/ssh", "#!/bin/sh\necho a stand-in for a refused login >&2; exit 255\n")
    job = run.spawn(*slurm.on("login"), "salloc", "-Q", *TWO_NODES, "env", f"PATH={path}", slurm.dlaunch, "/bin/true")
    assert "only because srun is not in PATH on login" in job.finish(125).err


def test_a_firewall_that_opens_only_our_ports(run, fresh):
    fresh.firewall("node01", "ip saddr 10.77.0.2 tcp dport != 29600 drop")
    # A stand-in for Gloo, which meets in the store and then connects on a port of its own.
    program = """
import os, signal, socket
store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]))
store.sendall(bytes.fromhex("00cef7853c"))
while os.environ["RANK"] == "1":
    socket.socket().connect_ex((os.environ["MASTER_ADDR"], 40000))
signal.pause()
"""
    flags = ("--hosts", "node01,node02", "--master-port", 29600, "--stall-warning", SHORT_TIMEOUT)
    job = run.spawn(*fresh.on("login"), fresh.dlaunch, *flags, sys.executable, "-ISc", program)
    job.wait_for(r"rank 1 on node02 gets no answer from 10.77.0.1:40000 \(node01\).*firewall.*Gloo and NCCL")


def test_two_nodes_that_report_one_address(run, hosts):
    flags = ("--hosts", "node01,node02", "--local-addr", "10.77.0.1")
    job = run.spawn(*hosts.on("login"), hosts.dlaunch, *flags, "true")
    job.wait_for(r"node01 \(pid \d+\) and node02 \(pid \d+\) both report the address 10.77.0.1")
    job.finish()
