"""Peers on several hosts that know only an etcd, on a third."""

from support.attempts import ATTEMPTS, await_round, let_finish
from support.etcd import Etcd
from support.peers import DESCRIBE, column, described
from support.processes import await_condition


def test_peers_reach_the_first_one_past_an_address_that_leads_nowhere(run, fresh):
    etcd = Etcd(run, cluster=fresh, hosts=["login"])
    fresh.add_dead_end("node02", "mgmt0", "192.168.77.2/24")
    flags = ["--nnodes", 2, "--rdzv-backend", "etcd", "--rdzv-endpoint", f"login:{etcd.members[0].port}"]

    def peer(host):
        return run.spawn(*fresh.on(host), fresh.dlaunch, *flags, "--rdzv-id", "run7", *ATTEMPTS)

    first = peer("node02")
    assert b"192.168.77.2" in b"".join(await_condition(etcd.entries, "the job's key").values())
    peers = [first, peer("node01")]
    ranks = await_round(peers, 2)
    assert [rank.host for rank in ranks] == ["node01", "node02"]
    let_finish(ranks)
    for each in peers:
        each.finish()
    assert etcd.entries() == {}
    run.close()


def test_the_tasks_of_one_srun_need_no_etcd(run, slurm):
    flags = ["--nnodes", 2, "--rdzv-backend", "etcd-v2", "--rdzv-endpoint", "login:2379", "--rdzv-id", "run7"]
    job = run.spawn(*slurm.on("login"), "srun", "-N2", slurm.dlaunch, *flags, *DESCRIBE).finish()
    assert column(described(job), "RANK", "WORLD_SIZE") == [("0", "2"), ("1", "2")]
