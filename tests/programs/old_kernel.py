"""old_kernel.py COMMAND...: a stand-in for Linux 3.10 on x86-64. Every later system call fails with ENOSYS."""

import ctypes
import errno
import os
import struct
import sys

UNAME26 = 0x20000
FINIT_MODULE = 313  # The last that 3.10 has.
LOAD_NUMBER, JUMP_IF_GREATER, RETURN = 0x20, 0x25, 0x06
FAIL, ALLOW = 0x00050000 | errno.ENOSYS, 0x7FFF0000
PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 38, 22, 2

steps = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_GREATER, 0, 1, FINIT_MODULE), (RETURN, 0, 0, FAIL), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
libc = ctypes.CDLL(None)
# OpenSSL falls back on /dev/urandom only where the kernel's version explains the lack of getrandom.
assert libc.personality(UNAME26) != -1
assert libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program) == 0
assert libc.getentropy(ctypes.create_string_buffer(1), 1) != 0
os.execvp(sys.argv[1], sys.argv[1:])
