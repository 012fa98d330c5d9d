"""Prints all in which a forked rank could differ from a started one."""

import atexit
import ctypes
import json
import os
import re
import signal
import sys


def stays_open(descriptor):
    """The hook's thread may just be writing its name, and the listing had a descriptor of its own."""
    try:
        return not os.readlink(f"/proc/self/fd/{descriptor}").endswith("/comm")
    except FileNotFoundError:
        return False


main = sys.modules["__main__"]
environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
in_c = []
while environ[len(in_c)]:
    in_c.append(environ[len(in_c)].decode())
assert sorted(in_c) == sorted(f"{name}={value}" for name, value in os.environ.items())

fresh = ("MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "DLAUNCH_HEARTBEAT_FILE", "DLAUNCH_SERVED_RANK")
fresh += ("PMI_FD", "PMIX_NAMESPACE", "PMIX_SERVER_URI")
descriptors = [
    "PMI_FD" if each == os.environ.get("PMI_FD") else each for each in os.listdir("/proc/self/fd") if stays_open(each)
]
with open("/proc/self/status") as status:
    state = [line for line in status if line.startswith(("SigBlk", "SigIgn", "Cpus_allowed_list", "Umask", "Threads"))]
facts = {
    # The hook's folder in PYTHONPATH has a new name in each job.
    "environment": {
        name: name.startswith(fresh) or re.sub("dlaunch-[0-9a-f]{12}/", "dlaunch-JOB/", value)
        for name, value in os.environ.items()
    },
    "argv": sys.argv,
    "orig_argv": getattr(sys, "orig_argv", None),
    "path": sys.path,
    "main": [
        vars(main) is globals(),
        __name__,
        __file__,
        __package__,
        __spec__ and __spec__.name,
        type(__loader__).__name__,
    ],
    "streams": [
        (file.name, file.encoding, file.errors, file.seekable(), file.write_through)
        for file in (sys.stdin, sys.stdout, sys.stderr)
    ],
    "input": sys.stdin.read(),
    "descriptors": sorted(descriptors),
    "state": state,
    "handlers": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)],
    "leads_group": os.getpgrp() == os.getpid(),
    "directory": os.getcwd(),
    "torch_threads": "torch" in sys.modules and sys.modules["torch"].get_num_threads(),
}
with open(f"/proc/{os.getppid()}/comm") as parent:
    facts["parent"] = parent.read()
atexit.register(print, json.dumps(facts))
