"""A rank that prints what it was given. Bytes that are not UTF-8 survive as surrogates."""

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
# One write, for starters that pass on whatever pieces they get.
os.write(1, json.dumps(description).encode() + b"\n")
