"""Hosts in network namespaces, with real sshd and Slurm: see scripts/testcluster."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.peers import missing, require
from support.processes import BIN, PATIENCE, ROOT, await_condition, await_exit, kill_all

RESEARCHER = 4242
NODE_HOME = Path("/run/home/researcher")


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.command = ["env", f"TESTCLUSTER_DIR={folder}", str(ROOT / "scripts/testcluster")]
        # Copies, because the checkout may be closed to the ordinary account.
        self.dlaunch = str(folder / "bin/dlaunch")
        self.dlaunchctl = str(folder / "bin/dlaunchctl")
        self.hello = str(folder / "bin/dlaunch-hello")
        self.home = folder / "researcher"

    def on(self, host):
        """The words that run a command on a host."""
        return [*self.command, "exec", host]

    def as_researcher(self, host):
        identity = [f"--reuid={RESEARCHER}", f"--regid={RESEARCHER}", "--clear-groups"]
        return [*self.on(host), "setpriv", *identity, "env", "-C", self.home, f"HOME={self.home}", "TMPDIR=/tmp"]

    def home_on(self, host):
        """Where this machine sees the researcher's home of an --unshared node, which calls it NODE_HOME."""
        return self.folder / "hosts" / host / NODE_HOME.relative_to("/")

    def tmp_on(self, host):
        """Where this machine sees /tmp of an --unshared node."""
        return self.folder / "hosts" / host / "tmp"

    def as_login_sees(self, host, script):
        """Runs a script among the mounts of a host's sshd, so that later logins find what it mounts."""
        sshd = (self.folder / "hosts" / host / "run/sshd.pid").read_text().strip()
        words = ["nsenter", "--mount", "--target", sshd, "sh", "-ec", script]
        return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, timeout=PATIENCE).stdout

    def hide(self, host, *programs):
        """Makes these programs impossible to run, or to find in PATH, for later logins to the host."""
        for program in programs:
            self.as_login_sees(host, f"mount -n --bind /dev/null {shutil.which(program)}")

    def set_shell(self, host, shell):
        """Gives the researcher another login shell on an --unshared node."""
        passwd = self.folder / "hosts" / host / "passwd"
        passwd.write_text(passwd.read_text().replace(f"{NODE_HOME}:/bin/bash", f"{NODE_HOME}:{shell}"))

    def shell(self, host, script):
        words = [*self.on(host), "sh", "-ec", script]
        return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, timeout=PATIENCE).stdout

    def write_hosts(self, host, text):
        """Replaces one host's /etc/hosts. There is no DNS."""
        (self.folder / "hosts" / host / "hosts").write_text("127.0.0.1 localhost\n" + text)

    def connect(self, first, second):
        """Adds a cable between two hosts; each end is (host, interface, address)."""
        spaces = [self.namespace(host) for host, _, _ in (first, second)]
        pair = ["link", "add", first[1], "type", "veth", "peer", "name", second[1], "netns", spaces[1]]
        subprocess.run(["ip", "-n", spaces[0], *pair], check=True)
        for host, interface, address in (first, second):
            self.shell(host, f"ip address add {address} dev {interface}; ip link set {interface} up")
        self.await_carriers(first[0], second[0])

    def namespace(self, host):
        return f"{self.prefix}-{host}"

    @functools.cached_property
    def prefix(self):
        return (self.folder / ".testcluster").read_text().strip()

    def rename_interface(self, host, name):
        self.shell(host, f"ip link set eth0 down; ip link set eth0 name {name} up")
        self.await_carriers(host, "switch")

    def add_dead_end(self, host, interface, address):
        """An interface that is up and leads nowhere, like a container bridge."""
        end = f"end-{interface}"
        self.shell(
            host,
            f"ip link add {interface} type veth peer name {end}; ip link set {end} addrgenmode none;"
            f"ip link set {end} up; ip link set {interface} addrgenmode none;"
            f"ip address add {address} dev {interface}; ip link set {interface} up",
        )
        self.await_carriers(host)

    def await_carriers(self, *hosts):
        """The kernel marks each end of a cable as running by itself, up to a second after it was set up."""

        def are_running(host):
            links = json.loads(subprocess.check_output(["ip", "-json", "-n", self.namespace(host), "link"]))
            return all(link["operstate"] == "UP" for link in links if "link" in link or "link_index" in link)

        await_condition(lambda: all(map(are_running, hosts)), f"the links of {hosts}")

    def firewall(self, host, rule):
        self.shell(host, f"nft 'table inet test {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}'")

    @contextlib.contextmanager
    def cut_off(self, host):
        """Drops every packet to and from a host, except on its loopback."""
        chain = "chain {0} {{ type filter hook {0} priority 0; {1} != lo drop; }}"
        self.shell(
            host, f"nft 'table inet cut {{ {chain.format('input', 'iifname')}; {chain.format('output', 'oifname')}; }}'"
        )
        try:
            yield
        finally:
            self.shell(host, "nft delete table inet cut")

    def logins(self, host):
        """How many logins the host's sshd has accepted."""
        return (self.folder / "log" / f"sshd-{host}.log").read_text().count("Accepted publickey")

    def agents(self):
        """Every dlaunch on any host, keepers and copies included."""
        networks = {path.stat().st_ino for path in Path("/run/netns").glob(f"{self.prefix}-*")}
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                program = os.readlink(entry / "exe")
                if program == self.dlaunch or (
                    program.endswith("/dlaunch") and (entry / "ns/net").stat().st_ino in networks
                ):
                    found.append(int(entry.name))
        return found

    def await_no_agents(self):
        while pids := self.agents():
            await_exit(*pids)

    def clear(self):
        """Ends what a test has left running, so that the next one finds an idle cluster."""
        if (self.folder / "etc/slurm").exists() and self.shell("login", "squeue -h"):
            self.shell("login", "scancel --quiet --partition=main")
            await_condition(lambda: not self.shell("login", "squeue -h"), "an empty queue")
        while pids := self.agents():
            kill_all(pids)


def require_cluster(slurm):
    if os.geteuid() != 0:
        missing("root, for network namespaces,")
    require("ip", "nft", "sshd", "ssh")
    if slurm:
        require("slurmd", "slurmctld", "munged", "srun")


@contextlib.contextmanager
def cluster_of(*arguments):
    require_cluster(slurm=any(str(argument).startswith("--slurm") for argument in arguments))
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="testcluster-", dir="/tmp")))
    cluster.folder.chmod(0o755)
    try:
        subprocess.run([*cluster.command, "up", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        (cluster.folder / "bin").mkdir()
        for program in ("dlaunch", "dlaunchctl", "dlaunch-hello"):
            shutil.copy(BIN / program, cluster.folder / "bin")
        yield cluster
    finally:
        subprocess.run([*cluster.command, "down"], check=True)
        shutil.rmtree(cluster.folder)
