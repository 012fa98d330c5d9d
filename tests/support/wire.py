"""Clients of both wire protocols, written from docs/protocol.md and sharing no code with the server."""

import socket
import struct

from support.processes import PATIENCE

TORCH_HANDSHAKE = bytes.fromhex("00cef7853c")


def connect(port, host="127.0.0.1", timeout=PATIENCE):
    connection = socket.create_connection((host, port), timeout)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_exactly(connection, size):
    data = b""
    while len(data) < size:
        chunk = connection.recv(size - len(data))
        if not chunk:
            raise ConnectionError(f"closed after {data!r}")
        data += chunk
    return data


def is_closed(connection):
    """Waits for the next event on the connection, and says whether it is the end."""
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


def torch_string(data):
    return struct.pack("<Q", len(data)) + data


def listed_keys(reply):
    """The count and the set in PyTorch's list of keys, which has no order."""
    keys, rest = set(), reply[8:]
    while rest:
        end = 8 + struct.unpack("<Q", rest[:8])[0]
        keys.add(rest[8:end])
        rest = rest[end:]
    return reply[:8], keys


def torch_client(port):
    connection = connect(port)
    connection.sendall(TORCH_HANDSHAKE)
    return connection


def assert_torch_store_works(port):
    with torch_client(port) as connection:
        connection.sendall(b"\x01" + torch_string(b"k") + torch_string(b"v") + b"\x03" + torch_string(b"k"))
        assert read_exactly(connection, 9) == torch_string(b"v")


def encode(value):
    if isinstance(value, int):
        rest, data = (value << 1) ^ (value >> 63), b""
        while rest >= 0x80:
            data += bytes([rest & 0x7F | 0x80])
            rest >>= 7
        return data + bytes([rest])
    if isinstance(value, list):
        return encode(len(value)) + b"".join(map(encode, value))
    return encode(len(value)) + value


def frame(kind, *fields):
    body = b"".join(map(encode, (kind, *fields)))
    return struct.pack("<I", len(body)) + body


class Fields:
    def __init__(self, connection):
        self.rest = read_exactly(connection, struct.unpack("<I", read_exactly(connection, 4))[0])

    def number(self):
        raw = shift = 0
        while True:
            byte, self.rest = self.rest[0], self.rest[1:]
            raw |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return (raw >> 1) ^ -(raw & 1)

    def text(self):
        size = self.number()
        text, self.rest = self.rest[:size], self.rest[size:]
        return text


class NativeClient:
    SET, GET, ADD, COMPARE_SET, APPEND, ERASE, LIST, PUSH, POP = 0, 1, 2, 3, 4, 5, 7, 9, 10
    WAIT, CANCEL, BARRIER = 12, 13, 14
    OK, MISSING, TIMED_OUT, CANCELLED, REFUSED = range(5)

    def __init__(self, port, service=0, job=b"", **where):
        self.connection = connect(port, **where)
        self.connection.sendall(b"DLCH" + frame(0, 1, service, job))
        answer = Fields(self.connection)
        self.refusal = answer.text().decode() if answer.number() == 2 else None

    def send(self, request_id, op, keys=(), values=(), number=0, timeout_ms=0, member=None, token=b""):
        member_fields = (0, token) if member is None else (1, member, token)
        self.connection.sendall(frame(0, request_id, op, list(keys), list(values), number, timeout_ms, *member_fields))

    def reply(self):
        fields = Fields(self.connection)
        assert fields.number() == 1
        reply = {"id": fields.number(), "status": fields.number()}
        reply["values"] = [fields.text() for _ in range(fields.number())]
        return {**reply, "number": fields.number(), "reason": fields.text().decode()}

    def ask(self, *arguments, **options):
        self.send(0, *arguments, **options)
        return self.reply()
