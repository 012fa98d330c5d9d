"""pmi1_rank.py KEYS: a stand-in for an MPI library, which shares that many keys of 1,000 bytes through PMI-1.

It says `waiting` once it has entered the barrier. The last rank enters only when the file `go` is made.
"""

import os
import sys
import time

rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
link = open(int(os.environ["PMI_FD"]), "r+b", buffering=0)  # noqa: SIM115


def ask(request, then=None):
    link.write(f"cmd={request}\n".encode())
    if then:
        print(then, flush=True)
    reply = b""
    while not reply.endswith(b"\n"):
        reply += link.read(2048) or sys.exit("the launcher has hung up")
    return dict(word.split("=", 1) for word in reply.decode().split())


def value_of(owner, key):
    return f"{owner}-{key}-".ljust(1000, "x")


ask("init pmi_version=1 pmi_subversion=1")
for key in range(int(sys.argv[1])):
    assert ask(f"put kvsname=a key={rank}-{key} value={value_of(rank, key)}")["rc"] == "0"
while rank == size - 1 and not os.path.exists("go"):
    time.sleep(0.05)
ask("barrier_in", then="waiting")
for owner in range(size):
    for key in range(int(sys.argv[1])):
        assert ask(f"get kvsname=a key={owner}-{key}")["value"] == value_of(owner, key)
ask("barrier_in")
ask("finalize")
print(f"shared {rank}")
