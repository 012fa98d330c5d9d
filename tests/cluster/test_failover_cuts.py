"""Three hosts, each with a rendezvousd and a member of etcd, that are cut off in turn."""

import contextlib

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.etcd import Etcd
from support.failover import Daemon, checked_load, leader_of
from support.processes import await_condition

SERVERS = ["node01", "node02", "node03"]


@contextlib.contextmanager
def cut_from_other_servers(hosts, daemons, host):
    """Clients still reach it."""
    others = ", ".join(daemon.ip for daemon in daemons if daemon.host != host)
    hosts.firewall(host, f"ip saddr {{ {others} }} drop")
    try:
        yield
    finally:
        hosts.shell(host, "nft delete table inet test")


@pytest.mark.long
def test_leaders_and_members_are_cut_off_under_load(run, hosts):
    etcd = Etcd(run, cluster=hosts, hosts=SERVERS)
    daemons = [Daemon(run, etcd.urls, hosts, host, insecure=True) for host in SERVERS]
    flags = ["--daemon", ",".join(daemon.address for daemon in daemons), "--rdzv-id", "job", "--nnodes", 2]
    flags += ["--max-restarts", 3, "--heartbeat-timeout", 60, *ATTEMPTS]
    peers = [run.spawn(*hosts.on(host), hosts.dlaunch, *flags) for host in ("login", "node04")]
    ranks = await_round(peers, 2)

    with checked_load(daemons, network=hosts.namespace("login")) as load:
        leader = leader_of(daemons)
        with cut_from_other_servers(hosts, daemons, leader.host):
            load.await_progress()
            await_condition(lambda: not leader.leads(), "the leader to step down")
        with hosts.cut_off(leader_of(daemons).host):
            load.await_progress()
        with hosts.cut_off(SERVERS[etcd.members.index(etcd.leader())]):
            load.await_progress()

    assert sorted(ranks_of(*peers)) == sorted(ranks)
    let_finish(ranks)
    for peer in peers:
        peer.finish()
    assert sorted(ranks_of(*peers)) == sorted(ranks)
