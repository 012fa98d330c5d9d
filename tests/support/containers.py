"""Real Apptainer for an ordinary user, and what tests of wrapped ranks share."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from support.peers import missing

RECORDED_FAILURE = """
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    raise ValueError("the real error")

main()
"""


def heard(job):
    return [line for line in job.lines if line.startswith("got")]


def finish_saving(run, job, code=143):
    """Lets a stopped job's LISTEN ranks exit by their ALRM=0, once dlaunch has waited for them for a while.

    The ids that they print may be a container's own.
    """
    job.wait_for("waiting for the ranks")
    for pid in run.survivors():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().startswith("python"):
                os.kill(pid, signal.SIGALRM)
    job.finish(code)


class Apptainer:
    """An installation and an image in a folder that everybody can read. The image borrows this machine's /usr."""

    def __init__(self, folder):
        prefix = Path(os.environ.get("DLAUNCH_TEST_APPTAINER") or missing("Apptainer")).parents[1]
        # The cache may be closed to the ordinary account. Links spare a copy where the disk is the same.
        for how in ("-al", "-a"):
            if subprocess.run(["cp", how, "-T", prefix, folder / "apptainer"], check=False).returncode == 0:
                break
            shutil.rmtree(folder / "apptainer", ignore_errors=True)
        self.bin = folder / "apptainer/bin"
        self.image = folder / "image"
        for name in (
            "usr",
            "etc/alternatives",
            "tmp",
            "var/tmp",
            "proc",
            "sys",
            "dev",
            "opt/bin",
            ".singularity.d/env",
        ):
            (self.image / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64", "sbin"):
            (self.image / name).symlink_to(f"usr/{name}")
        for name in ("passwd", "group", "hosts"):
            (self.image / "etc" / name).touch()
        # A Python that no host has, first in the image's PATH.
        (self.image / "opt/bin/python3").symlink_to("/usr/bin/python3")
        (self.image / ".singularity.d/env/90-environment.sh").write_text("export PATH=/opt/bin:/usr/bin\n")
        # Every built image has these, and Apptainer sets the variables of --env as it comes to them.
        for name in ("99-base.sh", "99-runtimevars.sh"):
            (self.image / ".singularity.d/env" / name).touch()

    def exec(self, *flags):
        """The words before a command."""
        return [
            f"{self.bin}/apptainer",
            "--silent",
            "exec",
            "--bind",
            "/usr,/etc/alternatives",
            *flags,
            str(self.image),
        ]

    def wrap(self, *flags):
        return ["--wrap", " ".join(self.exec(*flags))]
