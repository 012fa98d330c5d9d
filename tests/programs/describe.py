"""A rank that records what it was given. Bytes that are not UTF-8 survive as surrogates."""

import json
import os
import resource
import sys

with open("/proc/self/environ", "rb") as file:
    environment = dict(os.fsdecode(entry).split("=", 1) for entry in file.read().split(b"\0") if entry)
description = {
    "env": environment,
    "argv": sys.argv[1:],
    "host": os.uname().nodename,
    "cwd": os.getcwd(),
    "uid": os.getuid(),
    "umask": os.umask(0),
    "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
}
# srun and mpirun cut long lines up, so only the file's name is printed.
path = f"/tmp/described-{os.urandom(8).hex()}.json"
with open(path, "x") as file:
    json.dump(description, file)
os.write(1, path.encode() + b"\n")
