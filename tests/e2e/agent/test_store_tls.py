"""--store-tls, and the user's own TORCH_TCPSTORE_TLS_* variables.

Only the tests that are marked `full` have PyTorch 2.16. In the others, `openssl s_client` is a stand-in for its client.
"""

import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from support.peers import ALL_REDUCE, assert_all_reduced, require
from support.processes import DLAUNCHCTL, HELLO, await_condition, free_port
from support.site import Site
from support.wire import TORCH_HANDSHAKE, NativeClient, is_closed, read_exactly, torch_client, torch_string

PSK, PSK_FILE = "TORCH_TCPSTORE_TLS_PSK", "TORCH_TCPSTORE_TLS_PSK_FILE"
OWN_KEY = "the user's own key, with a final newline\n"
TWO_NODES = ["--nnodes", 2, "--launcher", "local"]
SET_AND_GET = TORCH_HANDSHAKE + b"\x01" + torch_string(b"k") + torch_string(b"v") + b"\x03" + torch_string(b"k")

# Meets the other ranks through libdlaunch, says what it was given, and waits.
RANK = ["sh", "-c", f'"$0" >/dev/null && echo "rank $RANK $$ $MASTER_PORT ${PSK}." && exec sleep 600', HELLO]


def await_ranks(processes, count):
    """Each one's (pid, port, key), in the order in which they spoke."""

    def find():
        lines = [line.split(" ", 4) for process in processes for line in process.out.splitlines() if line[-1] == "."]
        assert any(process.running() for process in processes), processes
        return [(int(pid), int(port), key[:-1]) for _, _, pid, port, key in lines] if len(lines) >= count else None

    return await_condition(find, f"{count} ranks of {processes}")


def ask_with_key(run, port, key, request=SET_AND_GET, reply_bytes=9):
    """The reply that the stand-in gets, which is empty if it is refused."""
    require("openssl")
    options = ["-quiet", "-tls1_3", "-ciphersuites", "TLS_AES_128_GCM_SHA256", "-connect", f"127.0.0.1:{port}"]
    identity = ["-psk_identity", "torch.distributed.TCPStore.psk.v1", "-psk", key.encode().hex()]
    with run.script("request", "").open("r+b") as file:
        file.write(request)
        file.seek(0)
        client = run.spawn("openssl", "s_client", *options, *identity, stdin=file)
    await_condition(lambda: len(client.raw) >= reply_bytes or not client.running(), "a reply or a refusal")
    client.popen.kill()
    return client.finish(None).raw


def ping_in_the_clear(port, nonce):
    with torch_client(port) as connection:
        connection.sendall(b"\x0d" + struct.pack("<I", nonce))
        (answer,) = struct.unpack("<I", read_exactly(connection, 4))
        assert is_closed(connection)
    return answer


def assert_closed_but_to(run, port, key):
    assert ask_with_key(run, port, key) == torch_string(b"v")
    assert ask_with_key(run, port, key[::-1]) == b""
    with torch_client(port) as connection:
        connection.sendall(b"\x03" + torch_string(b"k"))
        assert is_closed(connection)
    assert "only clients with its job's key" in NativeClient(port).refusal


def keep_default_key(run):
    run.ctl("keygen", "alice")
    return run.peers(2, "--store-tls", *RANK)


def meet_at_daemon(run):
    flags = [*Site(run, ["alice"]).flags("alice"), "--rdzv-id", "job", "--nnodes", 2, "--store-tls"]
    return [run.start(*flags, *RANK) for _ in range(2)]


WAYS_TO_START = {
    "one node": lambda run: [run.start("--store-tls", "--nproc-per-node", 2, *RANK)],
    "fan-out": lambda run: [run.start("--store-tls", *TWO_NODES, *RANK)],
    "fan-out at a daemon without keys": lambda run: [run.start("--store-tls", *Site(run).flags(), *TWO_NODES, *RANK)],
    "peers": lambda run: run.peers(2, "--store-tls", "--secret-file", run.secret(), *RANK),
    "peers with the default key": keep_default_key,
    "peers at a daemon": meet_at_daemon,
}


@pytest.mark.parametrize("way", WAYS_TO_START)
def test_the_store_takes_only_clients_with_the_jobs_key(run, way):
    jobs = WAYS_TO_START[way](run)
    ((port, key),) = {(port, key) for _, port, key in await_ranks(jobs, 2)}
    assert not any(key.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in run.survivors())
    assert not any(key.encode() in path.read_bytes() for path in run.folder.rglob("*") if path.is_file())
    assert_closed_but_to(run, port, key)
    assert all(job.running() and key not in job.err for job in jobs)


def test_large_values_pass_both_ways(run):
    ((_, port, key),) = await_ranks([run.start("--store-tls", *RANK)], 1)
    value = torch_string(os.urandom(3 << 20))
    request = TORCH_HANDSHAKE + b"\x01" + torch_string(b"k") + value + b"\x03" + torch_string(b"k")
    assert ask_with_key(run, port, key, request, len(value)) == value


def test_each_attempt_and_each_job_has_another_key(run):
    port, keys = free_port(), []
    for _ in range(2):
        peers = run.peers(2, "--store-tls", "--secret-file", run.secret(), "--max-restarts", 1, *RANK, port=port)
        pid, _, first_key = await_ranks(peers, 2)[0]
        os.kill(pid, signal.SIGALRM)
        (second_key,) = {key for _, _, key in await_ranks(peers, 4)} - {first_key}
        assert ask_with_key(run, port, first_key) == b""
        assert ask_with_key(run, port, second_key) == torch_string(b"v")
        keys += [first_key, second_key]
        peers[0].signal(signal.SIGTERM)
        for peer in peers:
            peer.finish(143)
    assert len(set(keys)) == 4


def test_a_daemon_that_restarts_still_holds_a_late_node_to_the_key(run):
    site = Site(run, ["alice"])
    flags = [*site.flags("alice"), "--rdzv-id", "job", "--nnodes", "2:3", "--heartbeat-timeout", "10m"]
    peers = [run.start(*flags, "--rdzv-conf", "last_call_timeout=0", "--store-tls", *RANK) for _ in range(2)]
    await_ranks(peers, 2)
    site.kill()
    site.start()
    assert "has --store-tls but" in run.run(*flags, *RANK, code=2).err
    await_ranks([*peers, run.start(*flags, "--store-tls", *RANK)], 5)


def test_a_client_that_keeps_calling_in_the_clear_is_let_past_its_ping_and_no_further(run):
    job = run.start("--store-tls", *RANK)
    ((_, port, _),) = await_ranks([job], 1)
    assert [ping_in_the_clear(port, nonce) for nonce in (7, 7, 8, 7)] == [0x7F4C5352] * 3 + [7]
    assert len(job.wait_for("refused a client from 127.0.0.1 that does not use TLS")) == 1 and job.running()


def test_dlaunchctl_in_a_rank_has_the_key(run):
    script = '"$0" kv add sum $((RANK + 1)) >/dev/null && "$0" barrier added 2 && "$0" kv get sum'
    assert run.run("--store-tls", *TWO_NODES, "sh", "-c", script, DLAUNCHCTL).lines == ["3", "3"]


def test_libdlaunch_says_when_its_key_is_wrong_or_gone(run):
    assert "TLS failed; is DLAUNCH_STORE_PSK" in run.run("--store-tls", "env", "DLAUNCH_STORE_PSK=x", HELLO, code=1).err
    assert "needs the DLAUNCH_STORE_PSK" in run.run("--store-tls", "env", "DLAUNCH_STORE_PSK=", HELLO, code=1).err


def test_the_key_of_an_outer_job_is_not_used_for_a_store_without_tls(run):
    assert "add up to 0" in run.run(HELLO, env={"DLAUNCH_STORE_PSK": "outer"}).out


def test_the_key_is_never_put_into_an_argument(run):
    assert run.run("--store-tls", "echo", f"%{{{PSK}}}").out == f"%{{{PSK}}}\n"


def test_ranks_that_are_forked_get_the_key(run):
    script = run.script("show.py", f"import os, sys\nprint('wave' in sys.modules, os.environ['{PSK}'])")
    (line,) = set(run.run("--store-tls", "--preload", "wave", *TWO_NODES, script).lines)
    assert line.startswith("True ") and len(line) == 5 + 64


def test_a_program_that_serves_its_own_store_gets_the_key_and_no_empty_variable(run):
    flags = ["--store-tls", "--store", "rank0", *TWO_NODES]
    job = run.run(*flags, "sh", "-c", "env | grep -e _TLS_ -e _PSK", env={PSK_FILE: ""})
    assert len(job.lines) == 2 and len(set(job.lines)) == 1 and job.lines[0].startswith(f"{PSK}=")


def test_peers_without_a_key_are_told_what_is_missing(run):
    (peer,) = run.peers(2, "--store-tls", "true", ranks=[0])
    assert "needs a key that the job's nodes share" in peer.finish(2).err and "dlaunchctl keygen" in peer.err


@pytest.mark.parametrize(
    ("second_env", "message"),
    [
        ({}, "has --store-tls but"),
        ({"DLAUNCH_STORE_TLS": 1, PSK: "x" * 32}, "have different keys for --store-tls"),
    ],
    ids=["no option", "another key"],
)
def test_peers_that_disagree_run_nothing(run, second_env, message):
    port = free_port()
    peers = run.peers(2, "--store-tls", "touch", "ran", port=port, ranks=[0], env={PSK: OWN_KEY})
    peers += run.peers(2, "touch", "ran", port=port, ranks=[1], env=second_env)
    assert all(message in peer.finish(2).err for peer in peers) and not (run.folder / "ran").exists()


@pytest.mark.parametrize("flags", [["--store-tls"], ["--store", "hosted"]], ids=" ".join)
def test_the_hosted_store_takes_the_users_own_key_as_it_is(run, flags):
    peers = run.peers(2, *flags, *RANK, env={PSK_FILE: run.script("psk", OWN_KEY, 0o600)})
    ((port, key_in_variable),) = {(port, key) for _, port, key in await_ranks(peers, 2)}
    assert key_in_variable == ""
    assert_closed_but_to(run, port, OWN_KEY)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({PSK: "short"}, "must have 32 to 256 bytes"),
        ({PSK_FILE: "long"}, "must have 32 to 256 bytes"),
        ({PSK: OWN_KEY, PSK_FILE: "psk"}, "are set on"),
        ({PSK_FILE: "absent"}, "No such file"),
        ({PSK_FILE: "open"}, "is open to other users"),
        ({PSK_FILE: "link"}, "is not a plain file"),
        ({"TORCH_TCPSTORE_TLS_CERT": "cert"}, "takes no certificates"),
    ],
)
def test_a_setting_that_cannot_work_is_explained(run, env, message):
    (run.folder / "link").symlink_to(run.script("psk", OWN_KEY, 0o600))
    run.script("long", "k" * 257, 0o600)
    run.script("open", OWN_KEY, 0o644)
    assert message in run.run("--store-tls", "--store", "hosted", "true", env=env, code=2).err


def test_an_older_pytorch_fails_at_once_with_an_explanation_and_no_restart(run, torch_without_tls):
    job = run.report("--store-tls", "--max-restarts", 3, ALL_REDUCE, code=125)
    assert f"rank 0 on {socket.gethostname()} has a PyTorch older than 2.16" in job.err
    assert job.json["restarts"] == 0


def test_a_pytorch_that_sends_no_ping_fails_at_once_too(run, old_torch):
    job = run.run("--store-tls", ALL_REDUCE, code=1)
    assert "that does not use TLS; if it is a rank, it needs PyTorch 2.16" in job.err


def test_an_older_pytorch_does_not_serve_an_open_store_in_silence(run, torch_without_tls):
    job = run.run("--store-tls", "--store", "rank0", ALL_REDUCE, code=125)
    assert f"{socket.gethostname()}: PyTorch 2." in job.err and "ignores the key of --store-tls" in job.err
    path = {"PATH": f"{Path(torch_without_tls).parent}:{run.env['PATH']}"}
    assert "--store-tls, so if the program runs" in run.run("--store-tls", "--per-node", "true", env=path).err
    job = run.run(*TWO_NODES, ALL_REDUCE, env={PSK: OWN_KEY})
    assert_all_reduced(2, job)
    assert "ignores TORCH_TCPSTORE_TLS_*, so its store is open to other users" in job.err


def own_certificates(run):
    require("openssl")
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=job -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *command.split()], cwd=run.folder, check=True, capture_output=True)
    files = {"CERT": "cert.pem", "KEY": "key.pem", "CA": "cert.pem"}
    return {f"TORCH_TCPSTORE_TLS_{name}": run.folder / file for name, file in files.items()}


OWN_SETTINGS = {
    "none": lambda run: {},
    "require": lambda run: {"TORCH_TCPSTORE_TLS_REQUIRE": 1},
    "psk": lambda run: {PSK: OWN_KEY, "TORCH_TCPSTORE_TLS_REQUIRE": 1},
    "psk file": lambda run: {PSK_FILE: run.script("psk", OWN_KEY, 0o600)},
    "certificates": own_certificates,
}

# After the usual work, each rank checks that the store refuses PyTorch's own client without the key.
CHECKED_ALL_REDUCE = f"""
{ALL_REDUCE.read_text().partition("dist.barrier()")[0]}
for name in [name for name in os.environ if name.startswith("TORCH_TCPSTORE_TLS_")]:
    del os.environ[name]
try:
    dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
except dist.DistError as error:
    assert "Server requires TLS" in str(error), error
else:
    raise SystemExit("the store is open")
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        *(("--store-tls", setting) for setting in OWN_SETTINGS),
        ("--store-tls --store rank0", "none"),
        ("--store-tls --preload torch", "none"),
        ("", "psk"),
        ("", "psk file"),
        ("", "certificates"),
    ],
)
def test_pytorch_2_16_meets_in_a_closed_store(run, torch_with_tls, flags, setting):
    script = run.script("train.py", CHECKED_ALL_REDUCE)
    job = run.run(*flags.split(), *TWO_NODES, script, env=OWN_SETTINGS[setting](run))
    assert_all_reduced(2, job)
    assert "dlaunch: warning" not in job.err and "--preload" not in job.err


@pytest.mark.full
def test_pytorch_2_16_shares_a_port_with_the_daemon_of_peers(run, torch_with_tls):
    script = run.script("train.py", CHECKED_ALL_REDUCE)
    peers = run.peers(2, "--store-tls", "--secret-file", run.secret(), script)
    assert_all_reduced(2, *(peer.finish() for peer in peers))


@pytest.mark.full
@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["-x", "TORCH_TCPSTORE_TLS_REQUIRE=1"], "add --store-tls, which makes one"),
        (["--store-tls", "env", "-u", PSK], "has lost its TORCH_TCPSTORE_TLS_* variable"),
        (["env", f"{PSK}={'k' * 32}"], "before dlaunch starts, not in the program"),
    ],
    ids=["no key", "lost key", "late key"],
)
def test_what_pytorch_2_16_says_of_tls_gets_a_hint(run, torch_with_tls, words, hint):
    assert hint in run.run(*words, torch_with_tls, ALL_REDUCE, code=1).err
