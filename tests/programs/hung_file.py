"""hung_file.py FOLDER: mounts a FUSE file system there in which any name opens, and no read is ever answered."""

import ctypes
import errno
import os
import struct
import sys

LOOKUP, FORGET, GETATTR, OPEN, READ, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 14, 15, 26, 36, 42


def attributes(node):
    mode = 0o40755 if node == 1 else 0o100644
    return struct.pack("6Q10I", node, 4096, 8, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def reply_to(operation, node):
    if operation == INIT:
        return struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096)
    if operation == LOOKUP:
        return struct.pack("4Q2I", 2, 0, 600, 600, 0, 0) + attributes(2)
    if operation == GETATTR:
        return struct.pack("Q2I", 600, 0, 0) + attributes(node)
    return bytes(16) if operation == OPEN else None


device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"hung", os.fsencode(sys.argv[1]), b"fuse", 0, options) == 0
print("mounted", flush=True)
while True:
    _, operation, unique, node = struct.unpack_from("2I2Q", os.read(device, 1 << 17))
    if operation == READ:
        print("reading", flush=True)
    elif operation not in (FORGET, BATCH_FORGET, INTERRUPT):
        body = reply_to(operation, node)
        header = struct.pack("IiQ", 16 + len(body or b""), -errno.ENOSYS if body is None else 0, unique)
        os.write(device, header + (body or b""))
