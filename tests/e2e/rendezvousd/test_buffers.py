"""What clients make rendezvousd hold beside their stored keys counts against a limit."""

import concurrent.futures
import contextlib
import socket
import struct

import pytest

from support import wire
from support.processes import memory_kib
from support.site import Site
from support.wire import NativeClient as Native

MIB = 1 << 20
TORCH_SET, TORCH_WAIT, TORCH_MULTI_GET = b"\x01", b"\x06", b"\x0a"


def site_with(run, **limits):
    return Site(run, torch_clients=["127.0.0.0/8"], limits=limits)


def torch_keys(keys):
    return struct.pack("<Q", len(keys)) + b"".join(map(wire.torch_string, keys))


class NativeValues:
    def __init__(self, port):
        self.client = Native(port)
        self.connection = self.client.connection

    def set(self, key, value):
        assert self.client.ask(Native.SET, [key], [value])["status"] == Native.OK

    def ask_for(self, keys):
        self.client.send(1, Native.GET, keys)

    def read(self, count):
        values = self.client.reply()["values"]
        assert len(values) == count
        return values


class TorchValues:
    def __init__(self, port):
        self.connection = wire.torch_client(port)

    def set(self, key, value):
        self.connection.sendall(TORCH_SET + wire.torch_string(key) + wire.torch_string(value))
        self.ask_for([b"absent"])  # A set has no reply.
        self.read(1)

    def ask_for(self, keys):
        self.connection.sendall(TORCH_MULTI_GET + torch_keys(keys))

    def read(self, count):
        def read_one():
            return wire.read_exactly(self.connection, struct.unpack("<Q", wire.read_exactly(self.connection, 8))[0])

        return [read_one() for _ in range(count)]


both_protocols = pytest.mark.parametrize("client_type", [NativeValues, TorchValues])


@both_protocols
def test_readers_of_a_value_share_one_copy_and_get_it_as_it_was(run, client_type):
    site, value = site_with(run), bytes(range(256)) * 4096
    writer = client_type(site.port)
    writer.set(b"big", value)
    writer.set(b"small", b"s")
    before = memory_kib(site.daemon.pid)

    readers = [client_type(site.port) for _ in range(20)]
    for reader in readers:
        reader.ask_for([b"big", b"small"] * 20)
        assert reader.connection.recv(1, socket.MSG_PEEK)
    assert memory_kib(site.daemon.pid) - before < 100_000  # A copy for each would take 400,000.

    writer.set(b"big", value[::-1])
    writer.ask_for([b"big"])
    assert writer.read(1) == [value[::-1]]
    assert readers[0].read(40) == [value, b"s"] * 20


@both_protocols
def test_large_requests_and_replies_take_turns_in_a_small_buffer(run, client_type):
    site = site_with(run, buffers=1000)

    def store_and_fetch(number):
        client, key, value = client_type(site.port), b"%d" % number, bytes([number]) * MIB
        for _ in range(3):
            client.set(key, value)
            client.ask_for([key] * 2)
            assert client.read(2) == [value] * 2

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(store_and_fetch, range(4)))


def test_while_a_stalled_client_fills_the_buffers_only_large_requests_are_refused(run):
    site = site_with(run, buffers=MIB)
    native, torch = NativeValues(site.port), TorchValues(site.port)
    stalled = NativeValues(site.port), TorchValues(site.port)
    for writer, reader in zip((native, torch), stalled, strict=True):
        writer.set(b"big", bytes(2 * MIB))
        reader.ask_for([b"big"] * 30)  # More than the kernel takes.
        assert reader.connection.recv(1, socket.MSG_PEEK)

    torch.connection.sendall(TORCH_SET + wire.torch_string(b"k") + struct.pack("<Q", MIB))
    refusal = native.client.ask(Native.SET, [b"k"], [bytes(MIB)])
    assert refusal["status"] == Native.REFUSED and "1048576 bytes of the limit on buffers" in refusal["reason"]
    assert wire.is_closed(torch.connection)
    site.daemon.wait_for("dropped the client at .* the limit on buffers")
    assert native.client.ask(Native.GET, [b"k"])["status"] == Native.MISSING
    native.set(b"k", b"small")
    wire.assert_torch_store_works(site.port)

    site.reload(limits={"buffers": 100 * MIB})
    native.set(b"k", bytes(MIB))


def test_a_repeated_request_that_has_taken_effect_is_not_refused_for_lack_of_room(run):
    site = site_with(run, buffers=MIB)
    writer, stalled = NativeValues(site.port), NativeValues(site.port)
    writer.set(b"big", bytes(2 * MIB))
    assert writer.client.ask(Native.PUSH, [b"queue"], [bytes(200_000)])["status"] == Native.OK
    assert writer.client.ask(Native.POP, [b"queue"], token=b"once")["values"] == [bytes(200_000)]
    stalled.ask_for([b"big"] * 30)
    assert stalled.connection.recv(1, socket.MSG_PEEK)

    writer.client.send(1, Native.POP, [b"queue"], token=b"once")
    assert wire.is_closed(writer.connection)
    site.reload(limits={"buffers": 100 * MIB})
    assert Native(site.port).ask(Native.POP, [b"queue"], token=b"once")["values"] == [bytes(200_000)]


def test_waits_count_against_the_limit_until_they_end(run):
    site = site_with(run, buffers=MIB)
    client, keys = Native(site.port), [b"%d" % number for number in range(3000)]
    client.send(1, Native.WAIT, keys, timeout_ms=600_000)
    assert "wait for fewer keys" in client.ask(Native.WAIT, keys, timeout_ms=600_000)["reason"]
    assert client.ask(Native.WAIT, [b"one"])["status"] == Native.TIMED_OUT
    assert client.ask(Native.CANCEL, number=1)["status"] == Native.CANCELLED and client.reply()["status"] == Native.OK
    assert client.ask(Native.WAIT, keys)["status"] == Native.TIMED_OUT

    with wire.torch_client(site.port) as connection:
        connection.sendall(TORCH_WAIT + torch_keys([b"%d" % number for number in range(5000)]))
        assert wire.is_closed(connection)
    site.daemon.wait_for("dropped the client at .* wait for fewer keys")


def test_a_request_that_is_too_long_is_refused_at_its_start_and_the_connection_goes_on(run):
    daemon = run.daemon()
    client, request = Native(daemon.port), wire.frame(0, 7, Native.SET, [b"k"], [bytes(64 * MIB)])
    before = memory_kib(daemon.pid)
    client.connection.sendall(request[:100])
    refusal = client.reply()
    assert (refusal["id"], refusal["status"]) == (7, Native.REFUSED) and "at most 67108864 bytes" in refusal["reason"]
    daemon.wait_for("refused a request from .* at most 67108864 bytes")

    client.connection.sendall(request[100:])
    assert client.ask(Native.GET, [b"k"])["status"] == Native.MISSING
    assert memory_kib(daemon.pid, "VmHWM") - before < 32_000


def test_unfinished_greetings_have_a_limit(run):
    daemon = run.daemon()
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(wire.connect(daemon.port)) for _ in range(300)]
        for connection in crowd:
            with contextlib.suppress(ConnectionError):  # It may be dropped before it has sent all.
                connection.sendall(b"DLCH" + struct.pack("<I", 65_000) + bytes(64_000))
        daemon.wait_for("unfinished greetings are at the limit")
        assert Native(daemon.port).refusal is None


def test_pytorchs_clients_count_as_one_user_for_the_limit_on_connections(run):
    site = site_with(run, connections=1)
    first = TorchValues(site.port)
    first.set(b"k", b"v")
    assert wire.is_closed(wire.torch_client(site.port))
    site.daemon.wait_for("PyTorch's clients are at the limit of 1 connections")
    assert Native(site.port).refusal is None
