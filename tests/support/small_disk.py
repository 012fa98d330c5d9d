"""A rendezvousd whose state is on a disk of 1 MiB, which only that daemon sees."""

import os
from pathlib import Path

from support.peers import missing


class SmallDisk:
    def __init__(self, run):
        if os.geteuid() != 0:
            missing("root, to mount a small disk,")
        (run.folder / "disk").mkdir()
        mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m none disk && exec "$@"', "sh"]
        self.daemon = run.daemon("--state-dir", "disk", prefix=mount)
        self._filler = Path(f"/proc/{self.daemon.pid}/root{run.folder}/disk/filler")

    def fill(self):
        with open(self._filler, "wb", buffering=0) as filler:
            filler.write(bytes(1 << 20))

    def make_room(self):
        self._filler.unlink()
