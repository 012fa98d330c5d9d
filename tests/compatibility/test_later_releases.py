"""This build beside stand-ins for a later release, which has more features and more messages."""

import contextlib
import hashlib
import os
import re
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from compatibility.recorded_agent import Record, decode_fields
from support.peers import LISTEN, require
from support.processes import PATIENCE, await_condition, free_port
from support.wire import Fields, connect, frame, is_closed, read_exactly

OPTIONAL, REQUIRED = frame(63, b"from a later release"), frame(127, b"from a later release")


def greet(port, needs):
    connection = connect(port)
    connection.sendall(b"DLCH" + frame(0, 1, 0, b"", [], [b"optional-messages", b"later"], needs))
    with connection:
        return Fields(connection)


def test_a_welcome_lists_the_daemons_features(run):
    answer = greet(run.daemon().port, [b"optional-messages"])
    kind, _version, _standing, _durable = (answer.number() for _ in range(4))
    assert kind == 1
    assert {b"optional-messages", b"hangs-up-on-dismissal"} <= {answer.text() for _ in range(answer.number())}


def test_a_daemon_refuses_a_job_that_needs_what_it_lacks(run):
    answer = greet(run.daemon().port, [b"optional-messages", b"later"])
    assert answer.number() == 2
    assert (
        answer.text()
        .decode()
        .startswith(f"this job needs 'later', which the older release on {socket.gethostname()} lacks; upgrade")
    )


def read_frame(connection):
    header = read_exactly(connection, 4)
    return header + read_exactly(connection, struct.unpack("<I", header)[0])


@pytest.fixture
def later_link(run):
    """Gives the address of a relay to a daemon, which adds a message right after the greeting."""
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source, target, preamble_size, extra):
        with contextlib.suppress(OSError):
            target.sendall(read_exactly(source, preamble_size) + read_frame(source) + extra)
            while data := source.recv(1 << 16):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def serve(port, to_daemon, to_client):
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            while True:
                client, daemon = sockets.enter_context(listener.accept()[0]), sockets.enter_context(connect(port))
                for way in ((client, daemon, 4, to_daemon), (daemon, client, 0, to_client)):
                    threading.Thread(target=copy, args=way, daemon=True).start()

    def start(daemon, to_daemon=b"", to_client=b""):
        threading.Thread(target=serve, args=(daemon.port, to_daemon, to_client), daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    with listener:
        yield start
        listener.shutdown(socket.SHUT_RDWR)


def test_a_daemon_and_its_clients_skip_an_optional_message(run, later_link):
    address = later_link(run.daemon(), to_daemon=OPTIONAL, to_client=OPTIONAL)
    run.start("--daemon", address, "--rdzv-id", "run7", *LISTEN).ready(1)
    assert run.ctl("kv", "add", "key", 7, "--daemon", address).out == "7\n"
    assert run.ctl("status", "run7", "--daemon", address).out.startswith("job run7: running\n")


@pytest.mark.parametrize("service", [0, 1, 4], ids=["store", "membership", "control"])
def test_a_daemon_hangs_up_at_a_required_message(run, service):
    with connect(run.daemon().port) as connection:
        connection.sendall(b"DLCH" + frame(0, 1, service, b"run7"))
        assert Fields(connection).number() == 1
        if service == 4:
            assert Fields(connection).number() == 4  # The end of an empty list of jobs.
        connection.sendall(REQUIRED)
        connection.settimeout(min(PATIENCE, 25))  # At 30 s it would hang up on a silent client anyway.
        assert is_closed(connection)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["kv", "list"], "its reply is malformed"), (["jobs"], "sent a message that dlaunchctl on .* does not know; use")],
)
def test_dlaunchctl_fails_at_a_required_message(run, later_link, words, complaint):
    address = later_link(run.daemon(), to_client=REQUIRED)
    assert re.search(complaint, run.ctl(*words, "--daemon", address, code=125).err)


def test_a_job_fails_at_a_required_message(run, later_link):
    address = later_link(run.daemon(), to_client=REQUIRED)
    job = run.run("--daemon", address, "touch", "ran", code=125)
    assert f"{address} sent a message that dlaunch on {socket.gethostname()} does not know; upgrade" in job.err
    assert not (run.folder / "ran").exists()


def control_port_of(pid):
    """Connects as dlaunchctl does, and reads past the summary of the job."""
    inodes = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    (name,) = {row[7] for row in rows if f"socket:[{row[6]}]" in inodes and row[-1].startswith("@dlaunch-job-")}
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    connection.connect("\0" + name[1:])
    assert Fields(connection).number() == 0
    return connection


def test_a_running_dlaunch_skips_an_optional_message_and_hangs_up_at_a_required_one(run):
    job = run.start(*LISTEN)
    job.ready(1)
    with control_port_of(job.pid) as connection:
        connection.sendall(OPTIONAL + frame(1, 0, 0))
        assert Fields(connection).number() == 2
        connection.sendall(REQUIRED)
        assert is_closed(connection)
    assert job.running()


def start_tls(run, secret, *words):
    """Links between a launcher and its agents are always under TLS. openssl carries one on its standard streams."""
    require("openssl")
    key = ["-psk_identity", "dlaunch", "-psk", hashlib.sha256(secret.encode()).hexdigest()]
    options = ["-quiet", "-tls1_3", "-ciphersuites", "TLS_AES_128_GCM_SHA256", *key]
    return run.spawn("openssl", *words, *options, stdin=subprocess.PIPE, bufsize=0)


def test_a_launcher_skips_an_optional_message_and_loses_the_agent_at_a_required_one(run):
    stand_in = run.script("path/ssh", "#!/bin/sh\ncat > ticket\nexec sleep 600\n")
    path, env = run.script("ticket", ""), {"PATH": f"{stand_in.parent}:{os.environ['PATH']}"}
    job = run.start("--hosts", "someone@127.0.0.1", "--network", "lo", "true", env=env)
    layout = {"type": int, "job": str, "secret": str, "host": str, "addresses": [str], "port": int}
    ticket = decode_fields(Record(await_condition(path.read_bytes, "the ticket")[4:]), layout)
    version = run.run("--version").out.split()[1].encode()

    agent = start_tls(run, ticket["secret"], "s_client", "-connect", f"127.0.0.1:{ticket['port']}").popen.stdin
    hello, arrival, output = frame(0, 1, 2, ticket["job"].encode()), frame(1, b"0", version), frame(5, 0, 1, b"text\n")
    agent.write(hello + OPTIONAL + arrival + OPTIONAL + output)
    job.wait_for("^text$")
    agent.write(REQUIRED)
    job.wait_for("it sent a message that this version of dlaunch does not know")


def test_an_agent_skips_an_optional_message_and_loses_the_launcher_at_a_required_one(run):
    port, secret = free_port(), "a secret of ample length"
    launcher = start_tls(run, secret, "s_server", "-nocert", "-naccept", 1, "-accept", f"127.0.0.1:{port}")
    await_condition(lambda: f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text(), "openssl to listen")
    (run.folder / "ticket").write_bytes(frame(0, b"run7", secret.encode(), b"localhost", [b"127.0.0.1"], port))
    agent = run.start("--agent", 0, "ticket")

    launcher.wait_for("optional-messages")  # Its Hello.
    welcome, query = frame(1, 1), frame(13, 1, 0)
    launcher.popen.stdin.write(welcome + OPTIONAL + query)
    launcher.wait_for("cut off from its daemon")
    launcher.popen.stdin.write(REQUIRED)
    assert "it sent a message that this version of dlaunch does not know" in agent.finish(125).err
