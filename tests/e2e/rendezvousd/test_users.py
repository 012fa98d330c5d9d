"""Named keys keep a daemon's users apart."""

import json
import shutil
import signal
import socket

import pytest

from support import wire
from support.attempts import ATTEMPTS, await_round, let_finish
from support.processes import DLAUNCHCTL, RENDEZVOUSD, await_condition
from support.site import Site


@pytest.fixture
def site(run):
    return Site(run, ["alice", "bob", "admin"], administrators=["admin"])


def test_keygen_writes_a_private_file_that_clients_find_and_never_replaces_one(run, site):
    run.ctl("keygen", "carol")
    key = run.folder / "config/dlaunch/key"
    before = key.read_text()
    assert key.stat().st_mode & 0o777 == 0o600
    assert "exists" in run.ctl("keygen", "carol", code=2).err and key.read_text() == before
    run.ctl("keygen", "../carol", "-o", "other", code=2)

    assert "the key was refused" in run.run(*site.flags(), "true", code=125).err
    shutil.copy(key, site.key("carol"))
    assert site.reload() == "reloaded, with 4 keys"
    run.run("--launcher", "local", "--nnodes", 2, "true", env={"DLAUNCH_DAEMON": site.address})
    assert [job["user"] for job in site.jobs()] == ["carol"]
    run.run("--daemon", run.daemon().address, "--secret-file", "none", "true")
    key.chmod(0o640)
    assert "chmod 600" in run.run(*site.flags(), "true", code=2).err


def test_the_daemon_refuses_a_key_that_is_open_or_claims_another_name(run, site):
    check = [RENDEZVOUSD, "--config", site.config, "--check-config"]
    site.add_key("admin", "mallory")
    assert "does not hold a key named 'mallory'" in run.spawn(*check).finish(2).err
    site.key("mallory").unlink()
    site.key("bob").chmod(0o644)
    assert "bob.key" in run.spawn(*check).finish(2).err
    assert site.reload() == "reloaded, with 2 keys" and "a key is left out" in site.daemon.err
    assert (
        "the key was refused"
        in run.ctl("jobs", *site.flags(), "--secret-file", run.secret("his", site.key("bob").read_text()), code=125).err
    )


def test_knowing_a_keys_name_and_id_is_not_enough(run, site):
    words = site.key("admin").read_text().split()
    forged = run.secret("forged", " ".join([*words[:3], site.key("bob").read_text().split()[3]]))
    assert "the key was refused" in run.ctl("jobs", *site.flags(), "--secret-file", forged, code=125).err
    assert "requires its key" in wire.NativeClient(site.port).refusal


def test_jobs_and_stored_keys_belong_to_a_name(run, site):
    flags = ["--rdzv-id", "same", "--nnodes", "1:2", "--rdzv-conf", "last_call_timeout=0", *ATTEMPTS]
    jobs = {user: run.start(*site.flags(user), *flags) for user in ("alice", "bob")}
    ranks = {user: await_round([job], 1) for user, job in jobs.items()}
    run.ctl("kv", "set", "secret", "alice's", *site.flags("alice"))
    run.ctl("kv", "get", "secret", *site.flags("bob"), code=1)
    assert run.ctl("kv", "list", *site.flags("bob")).out == ""

    assert sorted(job["user"] for job in site.jobs("admin")) == ["alice", "bob"]
    ((hers,), (his,)) = site.jobs("alice"), site.jobs("bob")
    for command in ("status", "stacks", "stop"):
        assert "you have no job" in run.ctl(command, hers["handle"], *site.flags("bob"), code=1).err
    status = json.loads(run.ctl("status", "--json", *site.flags("bob")).out)
    assert (status["handle"], status["ranks"][0]["pid"]) == (his["handle"], ranks["bob"][0].pid)
    assert "rank 0 in " in run.ctl("stacks", "same", *site.flags("alice")).out

    run.ctl("stop", "same", *site.flags("admin"), code=2)
    run.ctl("stop", "sam", "--user", "alice", *site.flags("admin"), code=1)
    assert "give each job its own --rdzv-id" in run.run(*site.flags("bob"), *flags[:6], "true", code=2).err
    run.ctl("stop", "same", "--user", "alice", *site.flags("admin"))
    assert "as admin" in jobs["alice"].finish(143).err
    let_finish(ranks["bob"])
    assert jobs["bob"].finish().out.count("running") == 1


@pytest.mark.parametrize("command", ["jobs", "stop"])
def test_only_an_administrator_may_ask_for_anothers_jobs(run, site, command):
    refused = run.ctl(command, "--user", "alice", *site.flags("bob"), code=125)
    assert "only to that user and to its administrators" in refused.err and refused.out == ""
    for key in ("alice", "admin"):
        run.ctl(command, "--user", "alice", *site.flags(key), code=0 if command == "jobs" else 1)


def test_without_a_daemon_nobody_may_ask_for_anothers_jobs(run):
    refused = run.ctl("jobs", "--user", "alice", code=2)
    assert "you see only your own jobs" in refused.err and refused.out == ""


def test_a_client_that_skips_the_list_still_cannot_choose_anothers_job(run):
    # Without a key the caller is the user with the empty name, and the state still holds Alice's job.
    site = Site(run, ["alice"])
    run.run(*site.flags("alice"), "true")
    site.kill()
    del site.settings["key_dir"]
    site.start()
    run.run(*site.flags(), "true")
    for handle, answers in ((b"2", True), (b"1", False)):
        connection = wire.NativeClient(site.port, service=4).connection
        assert [wire.Fields(connection).number() for _ in range(2)] == [0, 4]  # One card, and the end.
        connection.sendall(wire.frame(5, handle) + wire.frame(1, 0, 0))
        assert wire.is_closed(connection) != answers


def test_rotation_and_revocation_by_reload(run, site):
    run.ctl("kv", "set", "kept", "yes", *site.flags("alice"))
    old = shutil.copy(site.key("alice"), run.folder / "old")
    waiting = run.spawn(DLAUNCHCTL, "kv", "wait", "never", *site.flags(), "--secret-file", old)
    job = run.start(*site.flags("bob"), *ATTEMPTS)
    ranks = await_round([job], 1)

    site.add_key("alice", "alice@new")
    site.reload()
    for file in ("alice", "alice@new"):
        assert run.ctl("kv", "get", "kept", *site.flags(file)).out == "yes\n"
    site.key("alice").unlink()
    site.reload()
    assert "the key was refused" in waiting.finish(125).err
    assert run.ctl("kv", "get", "kept", *site.flags("alice@new")).out == "yes\n"
    let_finish(ranks)
    assert job.finish().err == ""


def test_a_reload_ends_the_connections_of_a_changed_secret_and_of_a_former_administrator(run, site):
    jobs = {user: run.start(*site.flags(user), *ATTEMPTS) for user in ("alice", "admin")}
    for job in jobs.values():
        await_round([job], 1)
    name_and_id = site.key("alice").read_text().split()[:3]
    site.key("alice").write_text(" ".join([*name_and_id, "0" * 64]))
    site.reload(administrators=[])
    jobs["alice"].wait_for("lost the job's daemon")
    jobs["admin"].wait_for("reached the job's daemon")
    assert [job["user"] for job in site.jobs("admin")] == ["admin"]


def test_past_a_limit_the_refusal_names_it_and_others_are_unharmed(run, site):
    site.reload(limits={"jobs": 1, "keys": 1, "bytes": 1000, "connections": 2})
    alice = site.flags("alice")
    first = run.start(*alice, *ATTEMPTS)
    await_round([first], 1)
    assert "limit of 1 jobs" in run.run(*alice, "true", code=125).err
    assert "the limit on bytes" in run.ctl("kv", "set", "a", "x" * 1000, *alice, code=125).err
    run.ctl("kv", "set", "a", "x", *alice)
    assert "the limit on keys" in run.ctl("kv", "set", "b", "x", *alice, code=125).err
    site.reload(limits={"jobs": 2, "connections": 2})
    run.start(*alice, "--rdzv-id", "waits", "--nnodes", 2, "true").wait_for("1 of 2")
    assert "limit of 2 connections" in run.ctl("kv", "get", "a", *alice, code=125).err

    run.run(*site.flags("bob"), "true")
    run.ctl("kv", "set", "b", "x", *site.flags("bob"))
    first.signal(signal.SIGTERM)
    first.finish(143)
    run.ctl("kv", "get", "a", *alice)


def test_one_address_cannot_hold_all_the_handshakes(run, site):
    site.reload(limits={"unfinished_handshakes": 600})
    idle = [socket.create_connection(("127.0.0.1", site.port), source_address=("127.0.0.2", 0)) for _ in range(600)]
    for connection in idle:
        connection.sendall(b"\x16")
    with socket.socket() as extra:
        extra.bind(("127.0.0.2", 0))
        extra.connect_ex(("127.0.0.1", site.port))
        site.daemon.wait_for("127.0.0.2.* the limit of 600 unfinished_handshakes")
    run.ctl("jobs", *site.flags("bob"))
    for connection in idle:
        connection.close()


def test_history_survives_a_restart_and_expires(run, site):
    for program, code in (("true", 0), ("false", 1)):
        run.run(*site.flags("alice"), "--rdzv-id", "again", "--nproc-per-node", 2, program, code=code)
    site.kill()
    site.start()
    history = [(job["job_id"], job["command"], job["exit_code"], job["world_size"]) for job in site.jobs("alice")]
    assert history == [("again", "true", 0, 2), ("again", "false", 1, 2)]
    assert run.ctl("jobs", *site.flags("alice")).out.count("\n") == 1
    assert "job again: exited 1\nrank " in run.ctl("status", "again", *site.flags("alice")).out
    assert "already exited 1" in run.ctl("stop", "again", *site.flags("alice"), code=1).err
    site.reload(keep_finished="1s")
    await_condition(lambda: not site.jobs("alice"), "the jobs to expire")
    run.ctl("kv", "set", "flushed", "", *site.flags("alice"))
    site.kill()
    site.settings["keep_finished"] = "1h"
    site.start()
    run.run(*site.flags("alice"), "true")
    assert [job["handle"] for job in site.jobs("alice")] == ["#3"]
