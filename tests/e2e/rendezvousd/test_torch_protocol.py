"""PyTorch's wire protocol, byte for byte, against recordings of its own server."""

import fcntl
import json
import select
import struct
import termios

import pytest

from support import wire
from support.processes import DATA, await_condition, has_event

TRANSCRIPTS = json.loads((DATA / "torch-store-transcripts.json").read_text())["transcripts"]


def await_consumed(connection, port):
    """Many requests have no reply, so the kernel's queues show when the server has read them."""
    ports = f":{port:04X}", f":{connection.getsockname()[1]:04X}"

    def consumed():
        if struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, b"\0" * 4))[0] > 0:
            return bool(select.select([connection], [], [], 0)[0])
        with open("/proc/net/tcp") as table:
            rows = [line.split() for line in table if ports[0] in line and ports[1] in line]
        # A table that changes while it is read can lack the server's row, which then proves nothing.
        queues = [row[4] for row in rows if row[1].endswith(ports[0]) and row[2].endswith(ports[1])]
        return any(queue.endswith(":00000000") for queue in queues) or has_event(connection, select.POLLRDHUP)

    await_condition(consumed, "the server to read")


@pytest.mark.parametrize("transcript", [t for t in TRANSCRIPTS if t["class"] != "quirk"], ids=lambda t: t["name"])
def test_transcript(run, transcript):
    port = run.daemon("--torch-clients", "127.0.0.1").port
    connections = {}
    for step in transcript["steps"]:
        if step["conn"] not in connections:
            connections[step["conn"]] = wire.connect(port)
        connection = connections[step["conn"]]
        if "send" in step:
            connection.sendall(bytes.fromhex(step["send"]))
            await_consumed(connection, port)
        elif "expect" in step:
            expected = bytes.fromhex(step["expect"])
            actual = wire.read_exactly(connection, len(expected))
            if transcript["class"] == "unordered" and step is transcript["steps"][-1]:
                actual, expected = wire.listed_keys(actual), wire.listed_keys(expected)
            assert actual == expected, step
        elif "expect_silence_ms" in step:
            assert not select.select([connection], [], [], step["expect_silence_ms"] / 1000)[0], step
        elif "expect_close" in step:
            assert wire.is_closed(connection), step
        else:
            assert "close" in step
            connection.close()


def test_pytorch_2_1_opcodes(run):
    connection = wire.connect(run.daemon("--torch-clients", "127.0.0.1").port)
    key, one = wire.torch_string(b"/k"), struct.pack("<Q", 1)
    multi_set, append, multi_get, delete = b"\x0a", b"\x08", b"\x09", b"\x07"
    connection.sendall(multi_set + one + key + wire.torch_string(b"a") + append + key + wire.torch_string(b"b"))
    connection.sendall(multi_get + one + key + delete + key)
    assert wire.read_exactly(connection, 18) == wire.torch_string(b"ab") + one


def test_an_old_client_that_gave_up_on_a_wait_gets_no_stale_answer(run):
    connection = wire.connect(run.daemon("--torch-clients", "127.0.0.1").port)
    key, value = wire.torch_string(b"/k"), wire.torch_string(b"v")
    connection.sendall(b"\x05" + struct.pack("<Q", 1) + key + b"\x00" + key + value + b"\x02" + key)
    assert wire.read_exactly(connection, 9) == value
