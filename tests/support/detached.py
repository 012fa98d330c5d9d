"""Jobs that are started with --detach."""

import json
import secrets
from pathlib import Path

from support.processes import DLAUNCHCTL

# Each rank says its number on both streams, and exits with the number in the file `end` once that is there.
UNTIL_END = [
    "sh",
    "-c",
    "echo ready $RANK $$; echo error $RANK >&2; until [ -s end ]; do sleep 0.1; done; echo last $RANK; exit $(cat end)",
]

# Rank 1 stops in pdb, and the others go on.
DEBUGGED = """
import os, socket
rank, host = int(os.environ["RANK"]), socket.gethostname()
if rank == 1:
    breakpoint()
print("done", rank)
"""


def new_id():
    """dlaunchctl sees the jobs of other tests too."""
    return f"job-{secrets.token_hex(6)}"


def logs_folder(run):
    return Path(run.env["XDG_STATE_HOME"]) / "dlaunch/jobs"


class Detached:
    """A job whose dlaunch has returned."""

    def __init__(self, run, *arguments, **options):
        self.run = run
        self.started = run.run("--detach", *arguments, **options)
        self.id = self.started.out.removesuffix("\n")

    def ctl(self, command, *arguments, **options):
        return self.run.ctl(command, self.id, *arguments, **options)

    def spawn(self, command, *arguments, **options):
        return self.run.spawn(DLAUNCHCTL, command, self.id, *arguments, **options)

    def follow(self, *arguments):
        return self.spawn("logs", "-f", *arguments)

    def status(self):
        return json.loads(self.ctl("status", "--json").out)

    def end(self, code=0):
        """Ends UNTIL_END, and gives the whole log."""
        (self.run.folder / "end").write_text(str(code))
        return self.follow().finish()
