"""Real etcd, from Debian's package: members on loopback, or on the hosts of a test cluster."""

import base64
import json
import signal
import subprocess

from support.peers import require
from support.processes import await_condition, free_port


class Certificates:
    """An authority, and one certificate of its that servers on loopback and their clients can both show."""

    def __init__(self, folder):
        require("openssl")
        folder.mkdir()
        self.authority, self.certificate, self.key = (folder / name for name in ("ca.pem", "cert.pem", "key.pem"))
        new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        signed = ["-CA", self.authority, "-CAkey", folder / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        signed += ["-addext", "subjectAltName=IP:127.0.0.1", "-subj", "/CN=etcd"]
        for words in (
            ["-subj", "/CN=test authority", "-keyout", folder / "ca.key", "-out", self.authority],
            [*signed, "-keyout", self.key, "-out", self.certificate],
        ):
            subprocess.run([*new, *words], check=True, capture_output=True)


class Member:
    def __init__(self, run, name, address, prefix, scheme):
        self.run, self.name, self.prefix = run, name, prefix
        self.port = free_port()
        self.address = f"{address}:{self.port}"
        self.url = f"{scheme}://{self.address}"
        self.peer_url = f"http://{address}:{self.port + 1}"
        self.options = []

    def start(self):
        """Also after `kill`, with the data that it had."""
        self.process = self.run.spawn(
            *self.prefix,
            *["etcd", "--name", self.name, "--data-dir", self.run.folder / f"{self.name}-{self.port}"],
            *["--listen-client-urls", self.url, "--advertise-client-urls", self.url],
            *["--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url],
            *self.options,
        )

    def await_ready(self):
        self.process.wait_for("ready to serve client requests")

    def kill(self):
        self.process.signal(signal.SIGKILL)
        self.process.finish(None)


class Etcd:
    """A cluster that serves, and that ends with the test's `run`.

    It has `size` members on loopback, or one on each of the `hosts` of a test `cluster`. With `tls`, a `Certificates`,
    it takes only clients that show one. `options` go to every member.
    """

    def __init__(self, run, size=1, *, cluster=None, hosts=(), tls=None, options=()):
        require("etcd", "etcdctl")
        self.run, self.tls = run, tls
        places = [(address_of(cluster, host), cluster.on(host)) for host in hosts] or [("127.0.0.1", [])] * size
        scheme = "https" if tls else "http"
        self.members = [Member(run, f"etcd{n}", *place, scheme) for n, place in enumerate(places)]
        self.urls = ",".join(member.url for member in self.members)
        shared = ["--initial-cluster", ",".join(f"{member.name}={member.peer_url}" for member in self.members)]
        if tls:
            shared += ["--cert-file", tls.certificate, "--key-file", tls.key]
            shared += ["--client-cert-auth", "--trusted-ca-file", tls.authority]
        for member in self.members:
            member.options = [*shared, *options]
            member.start()
        for member in self.members:
            member.await_ready()
        await_condition(lambda: self.ctl("get", "ready", code=None).code == 0, "etcd to serve")

    def ctl(self, *arguments, member=None, code=0):
        """Runs etcdctl beside a member, by default the first that is alive."""
        member = member or next(member for member in self.members if member.process.running())
        words = ["etcdctl", "--endpoints", member.url, "--dial-timeout=20s", "--command-timeout=20s"]
        if self.tls:
            words += ["--cacert", self.tls.authority, "--cert", self.tls.certificate, "--key", self.tls.key]
        return self.run.spawn(*member.prefix, *words, *arguments, env={"ETCDCTL_API": 3}).finish(code)

    def entries(self, prefix=""):
        """Keys and values, as bytes."""
        found = json.loads(self.ctl("get", "--prefix", prefix, "-w", "json").out).get("kvs", [])
        return {base64.b64decode(entry["key"]): base64.b64decode(entry.get("value", "")) for entry in found}

    def leader(self):
        """The member that leads etcd itself. None may be frozen."""

        def leads(member):
            status = json.loads(self.ctl("endpoint", "status", "-w", "json", member=member).out)[0]["Status"]
            return status.get("leader") == status["header"]["member_id"]

        def find():
            return next((member for member in self.members if member.process.running() and leads(member)), None)

        return await_condition(find, "a leader of etcd")


def address_of(cluster, host):
    return cluster.shell(host, f"getent ahostsv4 {host}").split()[0]
