"""rendezvousd as a server: who gets in, and what a bad client can cost."""

import contextlib
import os
import random
import select
import signal
import socket
import struct

import pytest

from support import wire
from support.processes import HELLO, RENDEZVOUSD, SANITIZERS, has_event, memory_kib, stat_fields
from support.wire import NativeClient as Native

TORCH = ("--torch-clients", "127.0.0.0/8")


def test_prints_its_port_and_stops_cleanly(run):
    daemon = run.daemon()
    assert Native(daemon.port).refusal is None
    daemon.signal(signal.SIGTERM)
    assert daemon.finish().out == f"listening on 127.0.0.1:{daemon.port}\n"


@pytest.mark.parametrize("arguments", [["--listen", "a:b"], ["--torch-clients", "10.0.0.0/33"], ["--nonsense"]])
def test_bad_options_exit_2(run, arguments):
    assert arguments[-1] in run.spawn(RENDEZVOUSD, *arguments).finish(2).err


def test_a_taken_port_is_named(run):
    address = run.daemon().address
    assert address in run.spawn(RENDEZVOUSD, "--listen", address).finish(125).err


@pytest.mark.parametrize("arguments", [(), ("--torch-clients", "10.0.0.0/8")])
def test_pytorch_clients_need_permission(run, arguments):
    daemon = run.daemon(*arguments)
    assert wire.is_closed(wire.torch_client(daemon.port))
    daemon.wait_for("allow it with --torch-clients 127.0.0.1")


def test_pytorch_clients_have_a_store_of_their_own(run):
    daemon = run.daemon(*TORCH)
    wire.assert_torch_store_works(daemon.port)
    assert Native(daemon.port).ask(Native.GET, [b"k"])["status"] == Native.MISSING


def test_a_native_wait_can_be_cancelled_while_another_goes_on(run):
    client = Native(run.daemon().port)
    client.send(1, Native.WAIT, [b"a"], timeout_ms=600_000)
    client.send(2, Native.WAIT, [b"b"], timeout_ms=600_000)
    client.send(3, Native.CANCEL, number=1)
    client.send(4, Native.SET, [b"a", b"b"], [b"1", b"2"])
    replies = [client.reply() for _ in range(4)]
    assert [(reply["id"], reply["status"]) for reply in replies] == [(1, Native.CANCELLED), (3, 0), (4, 0), (2, 0)]


def test_a_barrier_timeout_names_who_is_missing_and_the_barrier_works_again(run):
    client = Native(run.daemon().port)
    client.send(1, Native.BARRIER, [b"step"], number=5, member=0, timeout_ms=600_000)
    client.send(2, Native.BARRIER, [b"step"], number=5, member=3, timeout_ms=1)
    reasons = {client.reply()["reason"] for _ in range(2)}
    assert reasons == {"barrier 'step' timed out with 2 of 5 members; members 1-2,4 never came"}

    for member in (0, 1, 1, 0):
        client.send(member, Native.BARRIER, [b"step"], number=2, member=member, timeout_ms=600_000)
    assert [client.reply()["status"] for _ in range(4)] == [Native.OK] * 4


def test_a_full_store_refuses_and_recovers(run):
    client = Native(run.daemon("--store-size", "1MiB").port)
    assert client.ask(Native.SET, [b"a"], [b"x" * 600_000])["status"] == Native.OK
    assert "the store is full" in client.ask(Native.SET, [b"b"], [b"x" * 600_000])["reason"]
    assert client.ask(Native.SET, [b"a"], [b""])["status"] == Native.OK
    assert client.ask(Native.SET, [b"b"], [b"x" * 600_000])["status"] == Native.OK


HELLO_FRAME = b"DLCH" + wire.frame(0, 1, 0, b"")
BAD_STREAMS = {
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "tls without a key": b"\x16\x03\x01\x00\x05hello",
    "wrong preamble": b"DLXX",
    "oversized greeting": b"DLCH\xff\xff\xff\x7f",
    "empty greeting": b"DLCH\0\0\0\0",
    "oversized request": HELLO_FRAME + b"\xff\xff\xff\xff",
    "unknown message": HELLO_FRAME + wire.frame(99),
    "list longer than its frame": HELLO_FRAME + wire.frame(0, 1, 1, 1 << 40),
    "heartbeat before join": b"DLCH" + wire.frame(0, 1, 1, b"job") + wire.frame(1, 5),
    "oversized key": wire.TORCH_HANDSHAKE + b"\x01" + struct.pack("<Q", 1 << 60),
    "unknown opcode": wire.TORCH_HANDSHAKE + b"\x7f",
}


@pytest.mark.parametrize("name", BAD_STREAMS)
def test_a_bad_stream_costs_only_its_connection(run, name):
    daemon = run.daemon(*TORCH)
    bystander = Native(daemon.port)
    with wire.connect(daemon.port) as slow, wire.connect(daemon.port) as connection:
        slow.sendall(b"DL")
        connection.sendall(BAD_STREAMS[name])
        while not wire.is_closed(connection):
            pass
        assert not has_event(slow, select.POLLIN), "it was closed only at the deadline for a greeting"
    assert bystander.ask(Native.ADD, [b"n"], number=2)["number"] == 2
    wire.assert_torch_store_works(daemon.port)


def test_an_unfinished_greeting_expires_but_an_old_pytorchs_silent_connection_does_not(run):
    daemon = run.daemon(*TORCH)
    with wire.connect(daemon.port) as silent:
        run.outlast(3)  # The kernel keeps a silent connection from the daemon for a second.
        with wire.connect(daemon.port) as slow:
            slow.sendall(b"DL")
            assert wire.is_closed(slow)
        wire.assert_torch_store_works(daemon.port)
        assert not has_event(silent, select.POLLIN)


def test_a_protocol_older_than_the_first_is_refused(run):
    with wire.connect(run.daemon().port) as connection:
        connection.sendall(b"DLCH" + wire.frame(0, 0, 0, b""))
        answer = wire.Fields(connection)
        assert answer.number() == 2 and answer.text().endswith(b"does not speak protocol version 0")


def test_random_and_half_sent_streams_hold_nobody_up(run):
    daemon = run.daemon(*TORCH)
    generator = random.Random(1)
    starts = [b"", b"DLCH", HELLO_FRAME, wire.TORCH_HANDSHAKE, b"DLCH" + wire.frame(0, 1, 1, b"job")]
    connections = [wire.connect(daemon.port) for _ in range(500)]
    for connection in connections:
        noise = bytes(generator.choice([0, 0, 1, 2, generator.randrange(256)]) for _ in range(generator.randrange(60)))
        connection.sendall(generator.choice(starts) + generator.choice([b"", struct.pack("<I", len(noise))]) + noise)
    wire.assert_torch_store_works(daemon.port)
    run.run("--daemon", daemon.address, "--nproc-per-node", 2, HELLO)


@pytest.mark.parametrize("protocol", ["torch", "native"])
def test_a_client_that_never_reads_is_held_back(run, protocol):
    daemon = run.daemon(*TORCH)
    value = b"x" * (1 << 20)
    if protocol == "torch":
        connection = wire.torch_client(daemon.port)
        connection.sendall(b"\x01" + wire.torch_string(b"big") + wire.torch_string(value))
        request, reply_size = b"\x03" + wire.torch_string(b"big"), len(wire.torch_string(value))
    else:
        client = Native(daemon.port)
        client.ask(Native.SET, [b"big"], [value])
        connection, request = client.connection, wire.frame(0, 0, Native.GET, [b"big"])
        reply_size = len(wire.frame(1, 0, 0, [value], 0, b""))
    before = memory_kib(daemon.pid)

    connection.sendall(request * 1000)
    assert connection.recv(1, socket.MSG_PEEK)
    wire.assert_torch_store_works(daemon.port)
    assert memory_kib(daemon.pid, "VmHWM") - before < 100_000  # The replies would take 1,000,000.

    remaining = 1000 * reply_size
    while remaining:
        remaining -= len(connection.recv(1 << 20) or pytest.fail("replies were lost"))


@pytest.mark.skipif(bool(SANITIZERS), reason="the sanitizers need descriptors of their own")
def test_out_of_descriptors_it_waits_and_then_serves_again(run):
    daemon = run.daemon(*TORCH, prefix=["prlimit", "--nofile=40:40"])
    early = Native(daemon.port)
    with contextlib.ExitStack() as crowd:
        for _ in range(60):
            crowd.enter_context(wire.torch_client(daemon.port))
        daemon.wait_for("accepts nobody until a connection closes")

        def cpu_seconds():
            return sum(map(int, stat_fields(daemon.pid)[11:13])) / os.sysconf("SC_CLK_TCK")

        before = cpu_seconds()
        assert early.ask(Native.WAIT, [b"never"], timeout_ms=1000)["status"] == Native.TIMED_OUT
        assert cpu_seconds() - before < 0.25, "it spins"
    wire.assert_torch_store_works(daemon.port)


def test_a_daemon_with_a_key_requires_it(run):
    key = run.secret()
    daemon = run.daemon("--secret-file", key)
    job = ["--daemon", daemon.address, "--nnodes", 2, "--launcher", "local"]
    run.run(*job, "--secret-file", key, HELLO)
    assert "requires its key" in run.run(*job, HELLO, code=125).err
    wrong = run.secret("wrong", "another secret of ample length")
    assert "the key was refused" in run.run(*job, "--secret-file", wrong, HELLO, code=125).err
    assert "requires its key" in Native(daemon.port).refusal


def test_a_key_is_refused_by_a_daemon_without_one(run):
    job = run.run("--daemon", run.daemon().address, "--secret-file", run.secret(), "true", code=125)
    assert "the key was refused" in job.err


def test_a_secret_file_must_be_private_and_long_enough(run):
    assert "chmod 600" in run.run("--secret-file", run.script("open", "x" * 32, 0o644), "true", code=2).err
    assert "must hold 16" in run.run("--secret-file", run.secret("short", "x"), "true", code=2).err
