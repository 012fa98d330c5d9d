"""A launcher that the nodes cannot connect to: behind NAT, or behind a jump host."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish
from support.cluster import cluster_of
from support.peers import ALL_REDUCE, assert_all_reduced, require
from support.processes import SHORT_TIMEOUT, agent_of, await_condition, await_exit, is_alive

BOTH = ("--hosts", "gpu-a,gpu-b")
ALIASES = """
Host gpu-a
    HostName 10.77.0.1
Host gpu-b
    HostName 10.77.0.2
"""


def move_login_behind_node03(cluster, way):
    """login becomes a laptop in a network of its own. What the nodes send to that network is dropped in silence."""
    cluster.shell("login", "ip link delete eth0")
    cluster.connect(("login", "wlan0", "192.168.7.2/24"), ("node03", "eth1", "192.168.7.1/24"))
    settings = ALIASES
    if way == "NAT":
        cluster.shell("login", "ip route add default via 192.168.7.1")
        cluster.shell(
            "node03",
            """echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'table ip router {
                chain out { type nat hook postrouting priority 100; oifname eth0 masquerade; }
                chain in { type filter hook forward priority 0; iifname eth0 ct state new drop; }
            }'""",
        )
    else:
        cluster.shell("node03", "echo 0 >/proc/sys/net/ipv4/ip_forward")
        settings += "Host gpu-*\n    ProxyJump 192.168.7.1\n"
    for host in ("node01", "node02"):
        cluster.shell(host, "ip route add default via 10.77.0.3")
    with open(cluster.folder / "etc/ssh/ssh_config", "a") as file:
        file.write(settings)


def forbid_forwarding(cluster):
    """On the nodes, which then listen on another port. A jump host has to forward."""
    for host in ("node01", "node02"):
        cluster.shell(host, "/usr/sbin/sshd -p 2222 -o PidFile=none -o DisableForwarding=yes -o MaxSessions=1")
    with open(cluster.folder / "etc/ssh/ssh_config", "a") as file:
        file.write("Host gpu-*\n    Port 2222\n")


@pytest.fixture
def laptop(run):
    with cluster_of(3) as cluster:
        move_login_behind_node03(cluster, "NAT")
        yield cluster
        run.close()


@pytest.fixture
def launch(run, laptop):
    return lambda *arguments, **options: run.spawn(*laptop.on("login"), laptop.dlaunch, *arguments, **options)


@pytest.mark.parametrize("way", ["NAT", "jump host"])
def test_pytorch_on_bare_hosts_that_forbid_forwarding(run, torch, way):
    require("rsync", "git")
    with cluster_of(3, "--unshared") as cluster:
        move_login_behind_node03(cluster, way)
        forbid_forwarding(cluster)
        (cluster.home / "project").mkdir()
        shutil.copy(ALL_REDUCE, cluster.home / "project/train.py")
        flags = [*BOTH, "--nproc-per-node", 2, "--sync", cluster.home / "project"]
        assert_all_reduced(4, run.spawn(*cluster.on("login"), cluster.dlaunch, *flags, "train.py").finish())
        cluster.await_no_agents()


def test_nodes_meet_at_their_own_address_even_with_one_name_and_open_no_port_for_the_tunnel(run, laptop, launch):
    for host in ("node01", "node02"):
        sshd = (laptop.folder / "hosts" / host / "run/sshd.pid").read_text().strip()
        subprocess.run(["nsenter", "--uts", "--target", sshd, "hostname", "ubuntu"], check=True)
    others = "ss -Hltnp | grep -v '[:.]22 ' | grep -v ${PMIX_SERVER_URI4##*/} | grep -vc :$MASTER_PORT"
    script = f"echo $MASTER_ADDR $({others})"
    assert launch(*BOTH, "sh", "-c", script).finish().lines == ["10.77.0.1 0"] * 2
    assert launch("--hosts", "gpu-b", "printenv", "MASTER_ADDR").finish().out == "127.0.0.1\n"


def test_a_laptop_that_is_node_0_is_told_that_the_others_cannot_reach_it(launch):
    error = launch("--hosts", "localhost,gpu-a", "true").finish(125).err
    assert "not every node can reach the store on login" in error and "from node01 to 192.168.7.2" in error


def test_input_and_much_output_pass_and_a_stalled_reader_costs_no_heartbeat(run, launch):
    data = os.urandom(3 << 20)
    (run.folder / "input").write_bytes(data)
    reader, writer = os.pipe()
    with open(run.folder / "input") as source, open(reader, "rb") as output:
        job = launch("--hosts", "gpu-a", "--heartbeat-timeout", SHORT_TIMEOUT, "cat", stdin=source, stdout=writer)
        os.close(writer)
        first = output.read(1)
        run.outlast(SHORT_TIMEOUT + 1)
        assert first + output.read() == data
    job.finish()


def test_a_restart_and_a_node_that_is_cut_off_and_returns(laptop, launch):
    job = launch(*BOTH, "--nnodes", "1:2", "--max-restarts", 1, "--heartbeat-timeout", SHORT_TIMEOUT, *ATTEMPTS)
    ranks = await_round([job], 2)
    os.kill(ranks[0].pid, signal.SIGALRM)  # Not on node02, which this and its loss would evict.
    before = await_round([job], 2, ranks)
    with laptop.cut_off("node02"):
        ranks = await_round([job], 1, before)
        assert not is_alive(before[1].pid)
    let_finish(await_round([job], 2, ranks))
    job.finish()
    laptop.await_no_agents()


def test_the_end_of_ssh_is_no_proof_that_a_nodes_ranks_have_ended(run, laptop, launch):
    job = launch(*BOTH, "--nnodes", "1:2", "--heartbeat-timeout", SHORT_TIMEOUT, *ATTEMPTS)
    before = await_round([job], 2)
    frozen = agent_of(before[1].pid)
    os.kill(frozen, signal.SIGSTOP)
    (ssh,) = (pid for pid in run.survivors() if b"\0gpu-b\0" in Path(f"/proc/{pid}/cmdline").read_bytes())
    os.kill(ssh, signal.SIGKILL)
    ranks = await_round([job], 1, before)
    assert not is_alive(before[1].pid)
    os.kill(frozen, signal.SIGCONT)
    await_exit(frozen)
    let_finish(ranks)
    job.finish()


@pytest.mark.parametrize("how", ["killed", "off the network"])
def test_a_lost_laptop_leaves_nothing_on_the_nodes(run, laptop, launch, how):
    job = launch(*BOTH, "--heartbeat-timeout", SHORT_TIMEOUT, *ATTEMPTS)
    ranks = await_round([job], 2)
    if how == "killed":
        job.signal(signal.SIGKILL)
    else:
        laptop.shell("node03", "ip link set eth1 down")
        assert "no heartbeat" in job.finish(125).err
    await_exit(*(rank.pid for rank in ranks))
    laptop.await_no_agents()
    run.await_nothing_left()


def test_a_master_connection_that_the_user_has_open_carries_it_all(run, laptop, launch):
    path = f"-oControlPath={laptop.folder}/master"
    run.spawn(*laptop.on("login"), "ssh", "-MN", path, "gpu-a")
    await_condition((laptop.folder / "master").exists, "the master")
    logins = laptop.logins("node01")
    assert launch(f"--launcher-arg={path}", "--hosts", "gpu-a", "hostname").finish().out == "node01\n"
    assert laptop.logins("node01") == logins
