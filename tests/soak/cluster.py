"""One worker's hosts, made by scripts/testcluster, and the ordinary user who runs jobs there."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from soak.interrupts import uninterrupted
from soak.modes import ETCD_URL, Command
from soak.processes import Process, adopt_orphans, living_processes, reap_orphans
from soak.scenario import ETCD_LEASE, LOGIN, NODES

HERE = Path(__file__).resolve().parent
HOSTS = (LOGIN, *NODES)
RESEARCHER = 4242
MOST_ATTEMPTS = 256
# Only a broken run ever waits this many seconds.
PATIENCE = int(os.environ.get("DLAUNCH_TEST_PATIENCE", 180))
# Slurm's own traffic passes a cut, or the soak would test how Slurm recovers.
SLURM_PORTS = "{ 6817, 6818, 61000-61999 }"
CUT_RULES = "table inet cut {{ {} }}".format(
    " ".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; tcp sport {SLURM_PORTS} accept;"
        f" tcp dport {SLURM_PORTS} accept; meta protocol ip {interface} != lo drop; }};"
        for hook, interface in (("input", "iifname"), ("output", "oifname"))
    )
)


class Cluster:
    def __init__(self, folder: Path, binaries: Path) -> None:
        self.folder = folder
        self.home = folder / "researcher"
        self.programs = folder / "bin"
        self.pipes = self.home / "pipes"
        self._sshds = {host: int((folder / "hosts" / host / "run/sshd.pid").read_text()) for host in HOSTS}
        self._hosts = {os.stat(f"/proc/{pid}/ns/net").st_ino: host for host, pid in self._sshds.items()}
        self._environment = {
            "PATH": f"{self.programs}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.home),
            "TMPDIR": "/dev/shm",  # Each host has its own.
        }
        shutil.copytree(binaries, self.programs, copy_function=os.link)
        self._furnish_home()

    def _furnish_home(self) -> None:
        (self.home / ".bashrc").write_text("export TMPDIR=/dev/shm\n")
        (self.home / "failover.json").write_text(json.dumps({"etcd": ETCD_URL, "etcd_lease": ETCD_LEASE}))
        self.pipes.mkdir()
        for name in ("journal", "finish", *(f"superseded.{attempt}" for attempt in range(MOST_ATTEMPTS))):
            os.mkfifo(self.pipes / name)
            os.chown(self.pipes / name, RESEARCHER, RESEARCHER)
        script = "mkdir keys run && dlaunchctl keygen researcher --output keys/researcher.key"
        self.call(Command(LOGIN, ["sh", "-c", script]), RESEARCHER)

    def _entering(self, command: Command, user: int) -> list[str]:
        """Joining the namespaces of a host's sshd costs a tenth of `testcluster exec`."""
        namespaces = [f"--target={self._sshds[command.host]}", "--net", "--mount", "--uts"]
        return ["nsenter", *namespaces, f"--setuid={user}", f"--setgid={user}", f"--wdns={self.home}", *command.words]

    def start(self, command: Command) -> "subprocess.Popen[bytes]":
        """Starts a command as the ordinary user, with both of its streams on one pipe."""
        return subprocess.Popen(
            self._entering(command, RESEARCHER),
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def call(self, command: Command, user: int = 0) -> str:
        words = self._entering(command, user)
        result = subprocess.run(words, env=self._environment, capture_output=True, text=True, timeout=PATIENCE)
        if result.returncode != 0:
            raise RuntimeError(f"{' '.join(command.words)} failed on {command.host}: {result.stderr}")
        return result.stdout

    def processes(self) -> list[Process]:
        """The user's, without those of sshd, which may wait for minutes for a client that was cut off."""
        return [each for each in living_processes(RESEARCHER, self._hosts) if not each.name.startswith("sshd")]

    def kill_everything(self, hosts: tuple[str, ...] = HOSTS) -> None:
        """Freezes all first, so that none sees another die."""
        while doomed := [each for each in self.processes() if each.host in hosts]:
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in doomed:
                    process.send(number)
            time.sleep(0.02)

    def temporary_files(self, host: str) -> list[Path]:
        return sorted((self.folder / "hosts" / host / "shm").iterdir())

    def remove_temporary_files(self, host: str) -> None:
        for path in self.temporary_files(host):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def cut(self, host: str) -> None:
        self.call(Command(host, ["nft", CUT_RULES]))

    def reconnect(self, host: str) -> None:
        self.call(Command(host, ["nft", "delete table inet cut"]))

    def set_down(self, host: str) -> None:
        self.call(Command(LOGIN, ["scontrol", "update", f"nodename={host}", "state=down", "reason=soak"]))

    def slurm_job(self, field: str) -> str:
        """A field of squeue's, for the one job that Slurm has; or nothing."""
        return self.call(Command(LOGIN, ["squeue", "--noheader", f"--format=%{field}"])).strip()

    def update_slurm_job(self, *settings: str) -> None:
        if job := self.slurm_job("i"):
            self.call(Command(LOGIN, ["scontrol", "update", f"JobId={job}", *settings]))

    def await_idle_slurm(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            lines = self.call(Command(LOGIN, ["sinfo", "--noheader", "--Node", "--format=%N %t"])).splitlines()
            states = {host: state for host, state in map(str.split, lines)}
            if set(states.values()) == {"idle"}:
                return
            if time.monotonic() > deadline:
                raise RuntimeError(f"Slurm's nodes do not become idle: {states}")
            self.call(Command(LOGIN, ["scancel", "--quiet", "--partition=main"]))
            for host in (host for host, state in states.items() if state.startswith("down")):
                # Slurm may take the node back by itself meanwhile, and then refuses this.
                with contextlib.suppress(RuntimeError):
                    self.call(Command(LOGIN, ["scontrol", "update", f"nodename={host}", "state=resume"]))
            time.sleep(1)

    def clear(self) -> None:
        """Removes what a run has left, so that the next finds none of it."""
        self.kill_everything()
        for host in HOSTS:
            self.remove_temporary_files(host)
        shutil.rmtree(self.home / "run/state", ignore_errors=True)
        reap_orphans()


def copy_programs(binaries: Path, folder: Path) -> None:
    """The checkout may be closed to the ordinary user, and may be built again during a long soak."""
    folder.mkdir()
    programs = [binaries / name for name in ("dlaunch", "dlaunchctl", "rendezvousd")]
    for path in (*programs, *HERE.glob("*rank.p[ly]"), HERE / "batch.sh"):
        shutil.copy(path, folder)


@contextlib.contextmanager
def cluster_with(programs: Path) -> Iterator[Cluster]:
    """A new cluster, beside the folder of programs. Its processes all descend from the caller."""
    adopt_orphans()
    folder = Path(tempfile.mkdtemp(prefix="cluster-", dir=programs.parent))
    folder.chmod(0o755)
    testcluster = ["env", f"TESTCLUSTER_DIR={folder}", str(HERE.parents[1] / "scripts/testcluster")]
    try:
        with uninterrupted():
            subprocess.run([*testcluster, "up", str(len(NODES)), "--slurm"], check=True, stdout=subprocess.DEVNULL)
        yield Cluster(folder, programs)
    finally:
        with uninterrupted():
            subprocess.run([*testcluster, "down"], check=True)
        reap_orphans()
