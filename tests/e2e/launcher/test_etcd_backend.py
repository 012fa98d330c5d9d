"""torchrun's --rdzv-backend etcd and etcd-v2, with real etcd."""

import json
import signal

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish
from support.etcd import Certificates, Etcd
from support.peers import ALL_REDUCE, DESCRIBE, assert_all_reduced, column, described
from support.processes import await_condition, free_port

KEY = "/torchelastic/p2p/dlaunch_run7"


@pytest.fixture
def etcd(run):
    return Etcd(run)


def peer(run, etcd, *arguments, nnodes=2, backend="etcd"):
    flags = ["--rdzv_backend", backend, "--rdzv_endpoint", etcd.members[0].address, "--rdzv_id", "run7"]
    return run.start("--nnodes", nnodes, *flags, *arguments)


def await_key(etcd):
    return await_condition(lambda: etcd.entries().get(KEY.encode()), "the job's key")


def assert_nothing_left(etcd):
    assert etcd.entries() == {} and "found 0 leases" in etcd.ctl("lease", "list").out


def test_peers_meet_leave_nothing_behind_and_can_use_the_id_again(run, etcd):
    for backend in ("etcd", "etcd-v2"):
        peers = [peer(run, etcd, "--nproc_per_node", 2, *DESCRIBE, nnodes=3, backend=backend) for _ in range(3)]
        ranks = described(*(each.finish() for each in peers))
        assert column(ranks, "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID") == [(str(n), "6", "run7") for n in range(6)]
        assert [each.messages for each in peers] == [""] * 3
        assert_nothing_left(etcd)


def test_pytorch_reduces(run, etcd, torch):
    peers = [peer(run, etcd, ALL_REDUCE, backend="etcd-v2") for _ in range(2)]
    assert_all_reduced(2, *(each.finish() for each in peers))


@pytest.mark.parametrize(
    "names", [("cacert", "cert", "key"), ("ca_cert", "ssl_cert", "ssl_cert_key")], ids=["v1", "v2"]
)
def test_https_with_certificates_and_a_prefix(run, names):
    etcd = Etcd(run, tls=Certificates(run.folder / "tls"))
    files = ",".join(f"{name}=tls/{file}.pem" for name, file in zip(names, ("ca", "cert", "key"), strict=True))
    flags = ["--chdir", "/", "--rdzv-conf", f"protocol=https,etcd_prefix=/team/,timeout=600,{files}", "true"]
    first = peer(run, etcd, *flags)
    assert list(await_condition(etcd.entries, "the job's key")) == [b"/team/dlaunch_run7"]
    distrustful = peer(run, etcd, "--rdzv-conf", "protocol=https", "true")
    distrustful.wait_for("is waiting for .* its certificate is refused")
    assert peer(run, etcd, *flags).finish().messages == first.finish().messages == ""


def test_an_elastic_job_grows_and_then_shrinks_without_etcd(run, etcd):
    def start():
        return peer(run, etcd, "--rdzv-conf", "last_call_timeout=0", *ATTEMPTS, nnodes="1:2")

    first = start()
    ranks = await_round([first], 1)
    first.wait_for("came first and has the job's daemon, so the job cannot outlive this node")
    second = start()
    ranks = await_round([first, second], 2, ranks)
    etcd.members[0].kill()
    second.signal(signal.SIGTERM)
    let_finish(await_round([first], 1, ranks))
    assert f"leaves it to etcd to drop the key '{KEY}'" in first.finish().err


def test_the_key_of_a_killed_first_peer_holds_the_next_job_up_only_for_its_lease(run, etcd):
    command = ["--rdzv-id", run.folder.name, "true"]  # Another test's job may get the port of the dead peer.
    killed = peer(run, etcd, *command)
    await_condition(etcd.entries, "the job's key")
    killed.signal(signal.SIGKILL)
    killed.finish(-signal.SIGKILL)
    for each in [peer(run, etcd, *command) for _ in range(2)]:
        each.finish()
    assert_nothing_left(etcd)


def test_a_first_peer_makes_its_key_again_and_removes_it_when_it_is_stopped(run, etcd):
    first = peer(run, etcd, "true")
    value = await_key(etcd)
    etcd.ctl("lease", "revoke", etcd.ctl("lease", "list").out.split()[-1])
    assert await_key(etcd) == value
    first.signal(signal.SIGTERM)
    first.finish(128 + signal.SIGTERM)
    assert_nothing_left(etcd)


def test_a_first_peer_that_cannot_be_reached_is_named_and_a_second_job_is_warned_of(run, etcd):
    first = peer(run, etcd, "true")
    await_key(etcd)
    port = free_port()
    etcd.ctl("put", KEY, json.dumps({"host": "gone\x1b", "addresses": ["127.0.0.1"], "port": port}))
    peer(run, etcd, "true").wait_for(rf"is waiting for .*that is on gone\\x1b: 127.0.0.1:{port}: Connection refused")
    first.wait_for(r"a peer on gone\\x1b began a second job of this id")


@pytest.mark.parametrize("value", ["text", '{"host": "a", "addresses": [], "port": 70000}'])
def test_a_key_that_is_not_dlaunchs_is_left_alone(run, etcd, value):
    etcd.ctl("put", KEY, value)
    assert "is not dlaunch's; delete it, or choose another --rdzv-id" in peer(run, etcd, "true").finish(125).err
    assert etcd.entries() == {KEY.encode(): value.encode()}


def test_peers_need_the_key_of_the_first_and_etcd_never_sees_it(run, etcd):
    key = ["--secret-file", run.secret()]
    first = peer(run, etcd, *key, "true")
    assert b"ample" not in await_key(etcd)
    assert "requires its key" in peer(run, etcd, "true").finish(125).err
    peer(run, etcd, *key, "true").finish()
    first.finish()


def test_an_etcd_that_does_not_answer_is_named_and_waited_for(run, etcd):
    member = etcd.members[0]
    member.process.signal(signal.SIGSTOP)
    peers = [peer(run, etcd, "true") for _ in range(3)]
    impatient = peer(run, etcd, "--rdzv-conf", "timeout=1", "true")
    assert f"never reached the first peer that etcd at {member.url} names" in impatient.finish(124).err
    peers[0].wait_for(f"is waiting for .*{member.url}: it does not answer")
    peers[0].signal(signal.SIGTERM)
    peers.pop(0).finish(128 + signal.SIGTERM)
    member.process.signal(signal.SIGCONT)
    for each in peers:
        each.finish()


def test_a_dead_member_is_passed_over(run, etcd):
    members = ["--rdzv-endpoint", f"127.0.0.1:{free_port()},{etcd.urls}"]
    for each in [peer(run, etcd, *members, "true") for _ in range(2)]:
        each.finish()


@pytest.mark.parametrize("flags", [["--nnodes", 1], ["--standalone"], ["--launcher", "local", "--nnodes", 2]], ids=str)
def test_a_job_that_needs_no_etcd_calls_none(run, flags):
    run.run(*flags, "--rdzv-backend", "etcd-v2", "--rdzv-endpoint", f"127.0.0.1:{free_port()}", "true")


def test_the_plan_says_where_the_peers_meet(run):
    flags = ["--nnodes", 2, "--rdzv-backend", "etcd"]
    plan = json.loads(run.run("--dry-run=json", *flags, "--rdzv-id", "run7", "true").out)
    assert plan["etcd"] == {"urls": "http://localhost:2379", "key": KEY} and "daemon" not in plan
    text = run.run("--dry-run", *flags, "--rdzv-endpoint", "[::1]", "--rdzv-conf", "cert=a.pem", "true").out
    assert "create the key '/torchelastic/p2p/dlaunch_none' in etcd at http://[::1]:2379\n" in text
    assert "give this one an id" in text and "no effect without protocol=https" in text
