"""Random requests from several clients, to PyTorch's own server and to ours. Both must answer alike."""

import random
import struct
import subprocess

from support import wire

SERVER = """
import sys, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False, use_libuv=True)
print("port", store.port, flush=True)
sys.stdin.read()
"""
SET, COMPARE_SET, GET, ADD, CHECK, WAIT, COUNT, DELETE, APPEND, MULTI_GET, MULTI_SET, CANCEL = range(1, 13)
PING, PUSH, POP, LENGTH, LIST, BARRIER = range(13, 19)
PONG = b"\xf1\xf2\xf3\xf4"


def request(op, *fields):
    def encode(field):
        if isinstance(field, list):
            return struct.pack("<Q", len(field) // (2 if op == MULTI_SET else 1)) + b"".join(map(encode, field))
        return struct.pack("<q", field) if isinstance(field, int) else wire.torch_string(field)

    return bytes([op]) + b"".join(map(encode, fields))


def answer(connection, data):
    connection.sendall(data + bytes([PING]) + PONG)
    reply = b""
    while not reply.endswith(PONG):
        reply += wire.read_exactly(connection, 1)
    return reply[: -len(PONG)]


def dialogue(port, seed):
    """Every reply. Keys have kinds, to avoid the differences that docs/protocol.md lists."""
    dice = random.Random(seed)

    def key(*kinds):
        return f"/{seed}/{dice.choice(kinds)}{dice.randrange(3)}".encode()

    def value():
        return dice.choice([b"", b"a", b"b", b"\0" * dice.randrange(300)])

    def keys(*kinds):
        return [key(*kinds) for _ in range(dice.randrange(4))]

    ordinary = [
        lambda: request(SET, key("text"), value()),
        lambda: request(SET, key("number"), b"%d" % dice.randrange(-9, 9)),
        lambda: request(MULTI_SET, [field for name in keys("text") for field in (name, value())]),
        lambda: request(APPEND, key("text"), value()),
        lambda: request(ADD, key("number"), dice.choice([0, 1, -7, 2**63 - 1])),
        lambda: request(COMPARE_SET, key("swapped"), value(), value()),
        lambda: request(GET, key("text", "number", "swapped", "queue", "barrier")),
        lambda: request(MULTI_GET, keys("text", "number")),
        lambda: request(CHECK, keys("text", "queue")),
        lambda: request(DELETE, key("text", "number", "swapped", "queue")),
        lambda: request(PUSH, key("queue"), value()),
        lambda: request(POP, key("queue")),
        lambda: request(LENGTH, key("queue")),
        lambda: request(COUNT),
    ]
    replies = []
    with wire.torch_client(port) as writer, wire.torch_client(port) as waiter:
        assert answer(writer, b"") == answer(waiter, b"") == b""
        for _ in range(30):
            wait = dice.choice([request(WAIT, keys("text", "number")), request(BARRIER, key("barrier"), 4)])
            replies.append((wait, answer(waiter, wait)))
            for _ in range(dice.randrange(12)):
                data = dice.choice(ordinary)()
                replies.append((data, answer(writer, data)))
            replies.append((b"has the wait ended?", answer(waiter, request(CANCEL))))
        replies.append((b"the keys, in any order", wire.listed_keys(answer(writer, request(LIST)))))
    return replies


def test_both_servers_answer_alike(run, new_torch):
    theirs = int(run.spawn(new_torch, "-c", SERVER, stdin=subprocess.PIPE).wait_for(r"port (\d+)\n")[0])
    ours = run.daemon("--torch-clients", "127.0.0.1").port
    for seed in range(50):
        assert dialogue(ours, seed) == dialogue(theirs, seed), f"seed {seed}"
