"""Daemons that elect a leader in real etcd. tests/cluster/test_failover_cuts.py cuts their network."""

import re
import signal
import socket
import urllib.error
import urllib.request

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.etcd import Etcd
from support.failover import Daemon, RoamingClient, checked_load, leader_of
from support.processes import PATIENCE, RENDEZVOUSD, await_condition, free_port, is_stopped
from support.wire import NativeClient as Native
from support.wire import is_closed, read_exactly, torch_client, torch_string

# No busy machine ends this lease, so the lead moves only where a test makes it.
LONG_LEASE = "1m"


def page(daemon, path):
    (address,) = daemon.process.wait_for(r"^metrics on (.*)\n")
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return 200, direct.open(f"http://{address}/{path}", timeout=PATIENCE).read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.mark.long
def test_leaders_and_members_are_killed_and_frozen_under_load(run):
    etcd = Etcd(run, 3)
    daemons = [Daemon(run, etcd.urls, etcd_lease="3s") for _ in range(3)]
    flags = ["--daemon", ",".join(daemon.address for daemon in daemons), "--rdzv-id", "job", "--nnodes", 2]
    peers = [run.start(*flags, "--max-restarts", 3, "--heartbeat-timeout", 60, *ATTEMPTS) for _ in range(2)]
    ranks = await_round(peers, 2)

    with checked_load(daemons) as load:
        # As when the host of both leaders dies.
        leader, member = leader_of(daemons), etcd.leader()
        leader.kill()
        member.kill()
        load.await_progress()
        leader.start()
        member.start()
        member.await_ready()

        frozen = [leader_of(daemons).process, etcd.leader().process]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for process in frozen:
                process.signal(number)
            load.await_progress()
        frozen[0].wait_for("lost the lead")

        leader_of(daemons).stop()

    assert sorted(ranks_of(*peers)) == sorted(ranks)
    let_finish(ranks)
    for peer in peers:
        peer.finish()
    assert sorted(ranks_of(*peers)) == sorted(ranks)


@pytest.mark.long
def test_a_leader_that_wakes_after_its_lease_answers_nothing(run):
    etcd = Etcd(run)
    old = Daemon(run, etcd.urls, etcd_lease="15s", torch_clients=["127.0.0.1"]).await_lead()
    client, torch = RoamingClient(old, timeout=PATIENCE), torch_client(old.port)
    client.ask(Native.SET, [b"key"], [b"old"])
    reader, writer = client.client, Native(old.port)
    torch.sendall(b"\x01" + torch_string(b"k") + torch_string(b"v") + b"\x03" + torch_string(b"k"))
    assert read_exactly(torch, 9) == torch_string(b"v")

    old.process.signal(signal.SIGSTOP)
    await_condition(lambda: is_stopped(old.process.pid), "the freeze")
    reader.send(1, Native.GET, [b"key"])
    torch.sendall(b"\x03" + torch_string(b"k"))
    new = Daemon(run, etcd.urls, etcd_lease=LONG_LEASE).await_lead()
    RoamingClient(new).ask(Native.SET, [b"key"], [b"new"])
    writer.send(1, Native.SET, [b"key"], [b"stale"])
    old.process.signal(signal.SIGCONT)

    assert all(map(is_closed, (reader.connection, writer.connection, torch)))
    old.process.wait_for(f"standing by, to take over if .*:{new.port} does not renew")
    new.stop()
    assert RoamingClient(old).ask(Native.GET, [b"key"])["values"] == [b"new"]


def test_a_deposed_leader_commits_nothing_although_its_lease_lasts(run):
    etcd = Etcd(run)
    daemon = Daemon(run, etcd.urls, etcd_lease="30s").await_lead()
    client = Native(daemon.port)
    etcd.ctl("put", "/dlaunch/leader/holder", "intruder 600000 elsewhere:1")
    client.send(1, Native.SET, [b"key"], [b"value"])
    assert is_closed(client.connection)
    daemon.process.wait_for("lost the lead, and closed every connection: another rendezvousd has claimed it")
    assert etcd.entries("/dlaunch/log/") == {}


def test_a_standby_serves_nothing_and_takes_over_from_a_leader_that_stops(run):
    etcd = Etcd(run)
    settings = {"etcd_lease": LONG_LEASE, "metrics_listen": "127.0.0.1:0"}
    first = Daemon(run, etcd.urls, **settings).await_lead()
    second = Daemon(run, etcd.urls, **settings)
    second.process.wait_for(f"standing by, to take over if .*:{first.port} does not renew its lead for 60 s")
    with pytest.raises(ConnectionError):
        Native(second.port)
    for daemon, leads in ((first, 1), (second, 0)):
        assert page(daemon, "healthz") == (200, "ok\n")
        assert f"\nrendezvousd_leader {leads}\n" in page(daemon, "metrics")[1]

    # What a standby has reloaded holds once it leads.
    second.config.write_text(second.config.read_text().replace("{", '{"limits": {"keys": 1}, ', 1))
    second.process.signal(signal.SIGHUP)
    second.process.wait_for("reloaded")
    run.ctl("kv", "set", "key", "kept", "--daemon", first.address)
    first.stop()
    second.await_lead()
    assert run.ctl("kv", "get", "key", "--daemon", second.address).out == "kept\n"
    run.ctl("kv", "set", "another", "", "--daemon", second.address, code=125)


def test_without_etcd_a_daemon_says_so_and_serves_again_once_etcd_does(run):
    etcd = Etcd(run)
    daemon = Daemon(run, etcd.urls, etcd_lease="2s", metrics_listen="127.0.0.1:0")
    client = RoamingClient(daemon, timeout=PATIENCE)
    client.ask(Native.SET, [b"key"], [b"kept"])
    (member,) = etcd.members
    member.kill()
    assert is_closed(client.client.connection)
    daemon.process.wait_for(rf"standing by, but no member of etcd serves \({member.url}: Connection refused\)")
    assert page(daemon, "healthz")[0] == 503
    member.start()
    assert client.ask(Native.GET, [b"key"])["values"] == [b"kept"]


def test_a_daemon_that_cannot_lead_is_ready_and_feeds_systemds_watchdog(run):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind(str(run.folder / "notify"))
        notify.settimeout(PATIENCE)
        env = {"NOTIFY_SOCKET": run.folder / "notify", "WATCHDOG_USEC": 150_000}
        run.spawn(RENDEZVOUSD, "--etcd", f"127.0.0.1:{free_port()}", "--listen", "127.0.0.1:0", env=env)
        for pattern in ("READY=1\nSTATUS=listening on .*; standing by", "STATUS=.*no member of etcd", "WATCHDOG=1"):
            while not re.match(pattern, notify.recv(4096).decode()):
                pass
