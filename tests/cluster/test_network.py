"""Networks that defeat the defaults of NCCL, Gloo and launch scripts."""

import os
import sys

import pytest

from support.peers import ALL_REDUCE, DESCRIBE, LISTEN, assert_all_reduced, built_with_nccl, column, described
from support.processes import FOR_TESTS, PROGRAMS, SHORT_TIMEOUT, await_exit

BOTH = ("--hosts", "node01,node02")
CHOICES = ("MASTER_ADDR", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
NODES = ("node01", "node02")


@pytest.fixture
def launch(run, fresh):
    return lambda *arguments, on="login", **options: run.spawn(*fresh.on(on), fresh.dlaunch, *arguments, **options)


def choices(*jobs):
    return column(described(*(job.finish() for job in jobs)), *CHOICES)


def static_peers(launch, master, *program):
    return [launch("--nnodes", 2, "--node-rank", n, "--master-addr", master, *program, on=NODES[n]) for n in range(2)]


def test_a_host_whose_name_resolves_to_127_0_1_1(fresh, launch, torch):
    fresh.write_hosts("node01", "127.0.1.1 node01\n10.77.0.2 node02\n")
    fresh.write_hosts("node02", "127.0.1.1 node02\n10.77.0.1 node01\n")
    assert choices(launch(*BOTH, *DESCRIBE, on="node01")) == [("10.77.0.1", None, "eth0")] * 2
    assert choices(*static_peers(launch, "node01", *DESCRIBE)) == [("node01", None, "eth0")] * 2
    assert_all_reduced(2, launch(*BOTH, ALL_REDUCE, on="node01").finish())


def test_no_name_service_at_all(fresh, launch, torch):
    for host in ("login", *NODES):
        fresh.write_hosts(host, "")
    assert_all_reduced(2, launch("--hosts", "10.77.0.[1-2]", ALL_REDUCE).finish())


def test_the_same_docker0_address_on_every_host(fresh, launch, torch):
    for host in ("login", *NODES):
        fresh.add_dead_end(host, "docker0", "172.17.0.1/16")
    assert choices(launch(*BOTH, *DESCRIBE)) == [("10.77.0.1", None, None)] * 2

    for host in NODES:
        fresh.write_hosts(host, f"172.17.0.1 {host}\n")
    assert choices(launch(*BOTH, *DESCRIBE)) == [("10.77.0.1", None, "eth0")] * 2
    assert_all_reduced(2, launch(*BOTH, ALL_REDUCE).finish())


def test_interface_names_differ_and_nccls_default_leads_nowhere(fresh, launch):
    fresh.rename_interface("node02", "enp5s0")
    for number, host in enumerate(NODES):
        fresh.add_dead_end(host, "ib0", f"10.88.0.{number + 1}/24")
    assert choices(launch(*BOTH, *DESCRIBE)) == [("10.77.0.1", "=eth0", None), ("10.77.0.1", "=enp5s0", None)]
    assert choices(launch(*BOTH, *DESCRIBE, env={"NCCL_SOCKET_IFNAME": "ib"})) == [("10.77.0.1", "ib", None)] * 2


def test_a_fabric_that_works_is_left_alone_and_network_overrides(fresh, launch, torch):
    fresh.connect(("node01", "ib0", "10.88.0.1/24"), ("node02", "ib1", "10.88.0.2/24"))
    assert choices(launch(*BOTH, *DESCRIBE)) == [("10.77.0.1", None, None)] * 2

    fabric = ("--network", "10.88.0.0/24")
    assert choices(launch(*BOTH, *fabric, *DESCRIBE)) == [("10.88.0.1", "=ib0", "ib0"), ("10.88.0.1", "=ib1", "ib1")]
    assert choices(launch(*BOTH, "--network", "eth0", *DESCRIBE)) == [("10.77.0.1", "=eth0", "eth0")] * 2
    assert_all_reduced(2, launch(*BOTH, *fabric, ALL_REDUCE).finish())
    error = launch(*BOTH, "--network", "ib0", "true").finish(125).err
    assert "matches nothing on node02" in error and "ib1 10.88.0.2" in error


def test_the_master_address_is_one_that_every_node_reached(fresh, launch):
    fresh.connect(("node01", "eth1", "10.88.0.1/24"), ("node02", "eth1", "10.88.0.2/24"))
    fresh.firewall("node01", "ip saddr 10.77.0.2 reject")
    assert choices(launch(*BOTH, *DESCRIBE)) == [("10.88.0.1", "=eth1", "eth1")] * 2


def test_ipv6_only(fresh, launch, torch):
    for number, host in enumerate(("login", *NODES)):
        fresh.shell(host, f"ip -4 address flush dev eth0; ip address add fd77::{number + 16:x}/64 dev eth0 nodad")
        fresh.write_hosts(host, "")
    six = ("--hosts", "fd77::11,[fd77::12]:1")
    assert choices(launch(*six, *DESCRIBE)) == [("fd77::11", None, "eth0")] * 2
    assert_all_reduced(2, launch(*six, ALL_REDUCE).finish())
    assert_all_reduced(2, *(peer.finish() for peer in static_peers(launch, "fd77::11", ALL_REDUCE)))


@pytest.mark.parametrize("action", ["drop", "reject with icmpx admin-prohibited", "reject with tcp reset"])
def test_a_firewall_in_front_of_the_store_is_reported_with_both_ends(fresh, launch, action):
    fresh.firewall("node01", f"ip saddr 10.77.0.2 tcp dport != 29600 {action}")
    job = launch(*BOTH, "echo", "ran").finish(125)
    assert "store on node01" in job.err and "from node02 to 10.77.0.1:" in job.err and "firewall" in job.err
    assert job.out == ""
    launch(*BOTH, "--master-port", 29600, fresh.hello).finish()


def test_a_firewall_in_front_of_the_launcher_is_bypassed_by_ssh_or_reported_with_both_ends(fresh, launch):
    fresh.firewall("login", "tcp dport != 29601 tcp flags == syn reject with icmpx admin-prohibited")
    assert "tries through ssh" in launch("-v", *BOTH, fresh.hello).finish().err

    # A scheduler's starter is no way back.
    job = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "LSB_JOBID": 7, "LSB_MCPU_HOSTS": "node01 1 node02 1"}
    error = launch("--hosts", "node02", "true", env=job).finish(125).err
    assert "node02 cannot reach the launcher on login" in error and "firewall" in error
    launch("--master-port", 29600, fresh.hello, env=job).finish()


def test_a_firewall_between_peers_is_reported_while_they_wait(fresh, launch):
    fresh.firewall("node01", "tcp dport 29500 drop")
    static_peers(launch, "node01", "true")[1].wait_for(r"node02 is waiting for node rank 0 at node01:29500 .*firewall")


def test_a_node_that_is_cut_off_is_declared_lost_and_fences_itself(fresh, launch):
    job = launch(*BOTH, "--heartbeat-timeout", SHORT_TIMEOUT, *LISTEN, "0:TERM=0")
    ranks = job.ready(2)
    fresh.firewall("node02", "iifname eth0 drop")
    await_exit(ranks[1])
    assert "node02" in job.finish(125).err.splitlines()[-1]
    fresh.await_no_agents()


def test_the_store_admits_a_node_from_any_of_its_addresses(run, fresh, launch):
    fresh.shell("node02", "ip address add 10.77.0.102/24 dev eth0")
    client = """
import os, socket
source = ("10.77.0.102" if os.environ["RANK"] == "1" else "", 0)
store = socket.create_connection((os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]), source_address=source)
store.sendall(bytes.fromhex("00cef7853c0d") + b"ping")
print(store.recv(4))
"""
    assert launch(*BOTH, sys.executable, "-c", client).finish().lines == ["b'ping'"] * 2


@pytest.mark.heavy
def test_two_hundred_jobs_on_one_host_each_leave_another_port_to_their_program(run, hosts):
    # Chance alone would give two of them the same one, 49 times in 50.
    job = f"{hosts.dlaunch} --store rank0 sh -c 'echo port $MASTER_PORT; exec sleep 600'"
    jobs = run.spawn(*hosts.on("node01"), "sh", "-c", f"for i in $(seq 200); do {job} & done; wait")
    assert len(set(jobs.wait_for(r"port \d+\n", 200))) == 200


@pytest.fixture
def oracle():
    """Prints the address that dlaunch predicts for NCCL, and the one that the real library takes."""
    return built_with_nccl(FOR_TESTS / "interface_oracle")


def test_the_real_nccl_takes_the_interface_that_it_is_given(run, fresh, launch, oracle):
    for host in NODES:
        fresh.add_dead_end(host, "ib0", "10.88.0.1/24")
    assert launch(*BOTH, oracle).finish().lines == ["10.77.0.1 10.77.0.1", "10.77.0.2 10.77.0.2"]
    assert run.spawn(*fresh.on("node01"), oracle).finish().lines == ["10.88.0.1 10.88.0.1"]


@pytest.mark.heavy
def test_the_real_nccl_chooses_as_predicted(run, fresh, oracle):
    filters = [
        None,
        "",
        "e",
        "en,eth",
        "ib,em",
        "=em1",
        "=em",
        "=ib0,em1",
        "eth9,=em1",
        "^lo",
        "^docker",
        "^=lo",
        "=^lo",
    ]
    filters += ["^lo,docker,virbr", "em, ib", ",em", "^lo,virbr,docker,em,ib"]
    settings = [{"NCCL_SOCKET_IFNAME": text} for text in filters] + [
        {"NCCL_SOCKET_FAMILY": f} for f in ("AF_INET", "AF_INET6")
    ]
    fresh.shell("node01", "ip link delete eth0")
    seen = set()
    for added in (
        ("virbr0", "10.1.0.1/24"),
        ("docker0", "10.2.0.1/24"),
        ("em1", "10.3.0.1/24"),
        ("ib0", "fd00::1/64 nodad"),
    ):
        fresh.add_dead_end("node01", *added)
        for env in settings:
            predicted, actual = run.spawn(*fresh.on("node01"), oracle, env=env).finish().out.split()[-2:]
            assert predicted == actual, (added, env)
            seen.add(actual)
    assert seen >= {"none", "127.0.0.1", "10.1.0.1", "10.2.0.1", "10.3.0.1", "fd00::1"}


ONE_MORE_STEP = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(3):
    dist.all_reduce(torch.ones(16))
print("trained", flush=True)
while not os.path.exists("go"):
    time.sleep(0.05)
dist.all_reduce(torch.ones(16))
"""


@pytest.mark.parametrize("fault", ["link", "firewall"])
def test_a_fabric_that_fails_in_training_is_named(run, fresh, launch, new_torch, fault):
    fresh.connect(("node01", "ib0", "10.88.0.1/24"), ("node02", "ib0", "10.88.0.2/24"))
    flags = ("--stall-warning", SHORT_TIMEOUT, "-x", "GLOO_SOCKET_IFNAME=ib0")
    job = launch(*BOTH, *flags, run.script("train.py", ONE_MORE_STEP))
    job.wait_for("trained", 2)
    if fault == "link":
        fresh.shell("node02", "ip link set ib0 down")
    else:
        fresh.firewall("node02", "iifname ib0 drop")
    run.script("go", "")
    (evidence,) = job.wait_for(r"all ranks have arrived.* in collective 4 .*\n((?:dlaunch: on .*\n)+)")
    assert "on node01, TCP retransmits from rank 0 to 10.88.0.2, and gets no answer" in evidence
    assert ("on node02, the link of ib0 (10.88.0.2) has gone down" in evidence) == (fault == "link")
    assert "eth0" not in evidence
