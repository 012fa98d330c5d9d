"""A container whose PID 1 is real systemd. It has only loopback, and what it writes stays in the test's folder."""

import contextlib
import os
import signal
import uuid
from pathlib import Path

from support.peers import missing, provided, require
from support.processes import await_condition

# /run is private, since nspawn would leave its locks and mounts in the machine's own.
BOOT = """
for group; do echo $$ >"$group/cgroup.procs"; done
mount -n -t overlay -o "lowerdir=$LOWER,upperdir=upper,workdir=work" none root
mount -n -t tmpfs none /run
exec systemd-nspawn --quiet --directory root --boot --register=no --keep-unit --private-network --link-journal=no \\
    --resolv-conf=off --timezone=off --console=pipe
"""


def own_cgroups():
    """This process's cgroup in each tree that systemd keeps its units in: two on a hybrid machine, else one."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "name=systemd" not in paths:
        return [Path("/sys/fs/cgroup" + paths[""])]
    return [Path("/sys/fs/cgroup/systemd" + paths["name=systemd"]), Path("/sys/fs/cgroup/unified" + paths[""])]


class Machine:
    def __init__(self, run):
        if os.geteuid() != 0:
            missing("root, to start a container,")
        require("systemd-nspawn")
        self.run, self.lower, self.folder = run, provided("DLAUNCH_TEST_SYSTEMD"), run.folder / "machine"
        for name in ("upper", "work", "root"):
            (self.folder / name).mkdir(parents=True)

    @contextlib.contextmanager
    def booted(self):
        """What the container wrote is still there at the next boot."""
        name = f"test-{uuid.uuid4().hex}"  # The same in each tree, since nspawn mirrors one in the other.
        groups = [own / name for own in own_cgroups()]
        with contextlib.ExitStack() as cleanup:
            for group in groups:
                group.mkdir()
                cleanup.callback(remove_cgroup, group)
            boot = ["unshare", "--mount", "sh", "-ec", BOOT, "sh", *groups]
            nspawn = self.run.spawn(*boot, cwd=self.folder, env={"LOWER": self.lower})
            self.init = await_condition(lambda: init_of(nspawn), "systemd")
            cleanup.callback(nspawn.finish, None)
            # The end of PID 1 takes the whole container with it.
            cleanup.callback(os.kill, self.init, signal.SIGKILL)
            await_condition(self.path("/run/dbus/system_bus_socket").exists, "the bus")
            self.shell("systemctl is-system-running --wait", code=None)
            yield self

    def path(self, inside):
        return Path(f"/proc/{self.init}/root{inside}")

    def shell(self, script, code=0):
        """Runs a script as the container's root."""
        enter = ["nsenter", "--target", self.init, "--all", "env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin"]
        return self.run.spawn(*enter, "sh", "-ec", script).finish(code)

    @property
    def network(self):
        """The words that run one of this machine's programs on the container's loopback."""
        return ["nsenter", "--target", self.init, "--net"]

    def show(self, unit, name):
        return self.shell(f"systemctl show --value --property {name} {unit}").out.strip()


def init_of(nspawn):
    assert nspawn.running(), nspawn
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for child in Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split():
            if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                return int(child)
    return None


def remove_cgroup(group):
    def remove():
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        return not group.exists()

    await_condition(remove, f"{group} to empty")
