"""ras_stand_in.py TROUBLE [text]: a stand-in for a rank of an NCCL program, of which it has only RAS's socket.

Every rank listens on NCCL_RAS_ADDR, which they share as NCCL's do, and answers for all in the form of NCCL 2.28. With
`text` it has no JSON, like an older one. Rank 2 has the trouble until the file `go` is made; then the counts move on
until `end` is. Each command that comes is added to the file `asked`.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

trouble, *is_text = sys.argv[1:]
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
HASH = "27a079b828ff1a75"


def counts_of(member):
    if Path("go").exists():
        return {"Broadcast": 2, "AllReduce": time.monotonic_ns()}
    is_behind = member == 2 and trouble in ("missing", "astray")
    return {"Broadcast": 1 + (member == 2 and trouble == "astray"), "AllReduce": 57 - is_behind}


def is_silent(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "TZ"
    except OSError:
        return True


def as_json(pids):
    flags = {"finalize_called": False, "destroy_flag": False, "abort_flag": False}
    communicator = {"hash": "0x" + HASH, "size": size, "ranks": [], "missing_ranks": []}
    for member, pid in enumerate(pids):
        entry = {"rank": member, "host": "127.0.0.1", "pid": pid}
        if is_silent(pid):
            communicator["missing_ranks"].append({**entry, "status": {"unresponsive": True}})
        else:
            status = {"init_state": 0, "async_error": 6 * (trouble == "error"), **flags}
            communicator["ranks"].append({**entry, "status": status, "collective_counts": counts_of(member)})
    return json.dumps({"nccl_version": "2.28.9", "communicators": [communicator]}, indent=2)


def as_text(pids):
    process = f"GPU 2 managed by process {pids[2]} on node 127.0.0.1"
    lines = [f"0 1 1 {size} {size} {size} RUNNING MISMATCH", "Errors", "Warnings", f"#0-0 ({HASH}) MISMATCH"]
    for operation, count in counts_of(2).items():
        if count != counts_of(0)[operation]:
            lines += [
                f"  Communicator ranks have different {operation} operation counts",
                f"  {size - 1} ranks have launched up to operation {counts_of(0)[operation]}",
                f"  Rank 2 has launched up to operation {count} -- {process}",
            ]
    return "\n".join(lines) + "\n"


def answer(client, pids):
    for line in client.makefile():
        with open("asked", "a") as asked:
            asked.write(line)
        if line.endswith("STATUS\n"):
            client.sendall((as_text if is_text else as_json)(pids).encode())
            return
        client.sendall(f"ERROR: Unknown command {line}".encode() if is_text and "FORMAT" in line else b"OK\n")


def serve(listener, pids):
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            answer(client, pids)


def await_file(name):
    while not os.path.lexists(name):
        time.sleep(0.05)


def main():
    os.symlink(str(os.getpid()), f"pid-{rank}")
    for member in range(size):
        await_file(f"pid-{member}")
    pids = [int(os.readlink(f"pid-{member}")) for member in range(size)]
    host, _, port = os.environ["NCCL_RAS_ADDR"].rpartition(":")
    listener = socket.create_server((host, int(port)), reuse_port=True)
    threading.Thread(target=serve, args=(listener, pids), daemon=True).start()
    print(f"ready {rank} {os.getpid()}", flush=True)
    if rank == 2 and trouble == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    await_file("end")


main()
