"""Starts the programs under test, and waits for what they print instead of sleeping."""

import contextlib
import json
import os
import random
import re
import select
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("DLAUNCH_TEST_BIN", ROOT / "build/bin"))
DLAUNCH = str(BIN / "dlaunch")
RENDEZVOUSD = str(BIN / "rendezvousd")
DLAUNCHCTL = str(BIN / "dlaunchctl")
FOR_TESTS = BIN / "for-tests"
HELLO = str(BIN / "dlaunch-hello")
PROGRAMS = ROOT / "tests/programs"
DATA = ROOT / "tests/data"
SANITIZERS = re.search(r"^DLAUNCH_SANITIZERS:STRING=(.*)", (BIN.parent / "CMakeCache.txt").read_text(), re.M)[1]

# Only a broken run ever waits this long.
PATIENCE = int(os.environ.get("DLAUNCH_TEST_PATIENCE", 180))

# Seconds for a timer of the product that a test waits out. Nothing healthy takes this long, even on a busy machine.
SHORT_TIMEOUT = 5

MARK = "DLAUNCH_TEST_MARK"

# What dlaunch says once a start or a stop has taken two seconds. The note on a stop follows a copy of its cause.
WAIT_NOTES = re.compile(
    r"^dlaunch: (role \S+: )?(waiting for \d+ s: |\S+ is waiting for |the ranks on \S+ have finished; waiting "
    r"|if this wait goes on: |.*\ndlaunch: waiting for the ranks on ).*\n",
    re.MULTILINE,
)


class Process:
    """A child whose output is collected as it comes."""

    def __init__(self, command, *, env, cwd, **options):
        self.command = [word if isinstance(word, bytes) else str(word) for word in command]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        self.popen = subprocess.Popen(self.command, env=env, cwd=cwd, start_new_session=True, **options)
        self.pid = self.popen.pid
        self._changed = threading.Condition()
        self._bytes = {"out": bytearray(), "err": bytearray()}
        self._open = 0
        for name, pipe in (("out", self.popen.stdout), ("err", self.popen.stderr)):
            if pipe:
                with self._changed:
                    self._open += 1
                threading.Thread(target=self._collect, args=(name, pipe), daemon=True).start()

    def _collect(self, name, pipe):
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                with self._changed:
                    self._bytes[name] += chunk
                    self._changed.notify_all()
        with self._changed:
            self._open -= 1
            self._changed.notify_all()

    @property
    def raw(self):
        return bytes(self._bytes["out"])

    @property
    def out(self):
        return self.raw.decode(errors="replace")

    @property
    def err(self):
        return bytes(self._bytes["err"]).decode(errors="replace")

    @property
    def messages(self):
        """Standard error without the notes on slow steps, which a busy machine can add to any job."""
        return WAIT_NOTES.sub("", self.err)

    @property
    def lines(self):
        return sorted(self.out.splitlines())

    def __repr__(self):
        return f"{self.command}\ncode: {self.popen.poll()}\nout: {self.out[-3000:]}\nerr: {self.err[-3000:]}"

    def wait_for(self, pattern, count=1):
        """Returns the matches, on either stream, once there are `count`."""

        def matches():
            return re.findall(pattern, self.out + "\n" + self.err, re.MULTILINE)

        with self._changed:
            self._changed.wait_for(lambda: len(matches()) >= count or not self._open, PATIENCE)
            assert len(matches()) >= count, f"no {count} x {pattern!r} from {self}"
            return matches()

    def ready(self, count):
        """The pids of the ranks that print `ready RANK PID`, by rank."""
        return {int(rank): int(pid) for rank, pid in self.wait_for(r"ready (\d+) (\d+)", count)}

    def signal(self, number):
        self.popen.send_signal(number)

    def running(self):
        return self.popen.poll() is None

    def finish(self, code=0, patience=PATIENCE):
        """Waits for the exit and the end of the output, and checks the code unless it is None."""
        with self._changed:
            assert self._changed.wait_for(lambda: not self._open, patience), f"still running: {self}"
        self.code = self.popen.wait(PATIENCE)
        assert code is None or self.code == code, f"expected code {code} of {self}"
        return self


class Runner:
    """Everything that one test starts. A variable marks all descendants, so that none can hide."""

    def __init__(self, folder):
        self.folder = folder
        self.scratch = folder / "tmp"
        self.scratch.mkdir()
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in os.environ}
        self.env = {**kept, MARK: str(folder), "TMPDIR": str(self.scratch), "CUDA_VISIBLE_DEVICES": ""}
        self.env["XDG_CONFIG_HOME"] = str(folder / "config")
        self.env["XDG_STATE_HOME"] = str(folder / "user-state")
        self.started = []

    def spawn(self, *command, env=None, cwd=None, **options):
        merged = {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}
        self.started.append(Process(command, env=merged, cwd=cwd or self.folder, **options))
        return self.started[-1]

    def start(self, *arguments, **options):
        return self.spawn(DLAUNCH, *arguments, **options)

    def run(self, *arguments, code=0, **options):
        return self.start(*arguments, **options).finish(code)

    def ctl(self, *arguments, code=0, **options):
        return self.spawn(DLAUNCHCTL, *arguments, **options).finish(code)

    def peers(self, count, *arguments, port=None, ranks=None, **options):
        """One dlaunch per node rank, with torchrun's static flags."""
        common = ["--nnodes", count, "--master-addr", "127.0.0.1", "--master-port", port or free_port()]
        return [self.start(*common, "--node-rank", rank, *arguments, **options) for rank in ranks or range(count)]

    def daemon(self, *arguments, listen="127.0.0.1:0", prefix=()):
        daemon = self.spawn(*prefix, RENDEZVOUSD, "--listen", listen, *arguments)
        daemon.address, port = daemon.wait_for(r"^listening on (.*:(\d+))\n")[0]
        daemon.port = int(port)
        return daemon

    def outlast(self, seconds):
        """Returns when a timer of dlaunch's that began just now has run out, for tests that something goes on."""
        self.run("--hang-timeout", seconds, "/bin/sleep", 600, env={"PATH": self.scratch}, code=124)

    def script(self, name, text, mode=0o755):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def report(self, *arguments, code, **options):
        """Runs a job, and gives it the content of its --report as `json`."""
        path = self.folder / f"report-{len(self.started)}.json"
        job = self.run("--report", path, *arguments, code=code, **options)
        job.json = json.loads(path.read_text())
        return job

    def secret(self, name="key", text="a secret of ample length"):
        return self.script(name, text + "\n", 0o600)

    def survivors(self):
        mark = f"{MARK}={self.folder}\0".encode()
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes():
                    found.append(int(entry.name))
        return found

    def await_nothing_left(self):
        while pids := self.survivors():
            await_exit(*pids)
        assert list(self.scratch.glob("dlaunch-*")) == []

    def close(self):
        while pids := self.survivors():
            kill_all(pids)
        for process in self.started:
            process.popen.kill()
            process.popen.wait()
            assert "Sanitizer" not in process.err and "runtime error" not in process.err, process


def has_event(file, events, seconds=0):
    poller = select.poll()
    poller.register(file, events)
    return bool(poller.poll(seconds * 1000))


def await_exit(*pids):
    for pid in pids:
        try:
            handle = os.pidfd_open(pid)
        except ProcessLookupError:
            continue
        try:
            assert has_event(handle, select.POLLIN, PATIENCE), f"process {pid} is still alive"
        finally:
            os.close(handle)


def kill_all(pids):
    signal_all(pids, signal.SIGKILL)
    await_exit(*pids)


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def await_condition(condition, what):
    """For states of the kernel or a scheduler that raise no event.

    It looks less often the longer it has waited and the more a look costs, which leaves the CPU to other tests.
    """
    began = time.monotonic()
    while True:
        looked = time.monotonic()
        if result := condition():
            return result
        now = time.monotonic()
        assert now - began < PATIENCE, f"timed out waiting for {what}"
        time.sleep(min(max(0.01, (now - began) / 10, (now - looked) * 4), 1))


def stat_fields(pid):
    """/proc/PID/stat from its third field, the state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_alive(pid):
    try:
        return stat_fields(pid)[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def is_stopped(pid):
    return stat_fields(pid)[0] == "T"


def parent_of(pid):
    return int(stat_fields(pid)[1])


def agent_of(rank):
    return parent_of(parent_of(rank))


def memory_kib(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()).group(1))


def open_files(*pids):
    """What the descriptors of these processes lead to, as in `socket:[123]`."""
    links = []
    for entry in (entry for pid in pids for entry in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(entry))
    return links


def listening_addresses(*pids):
    """Each (address as /proc writes it, port) at which these processes take TCP connections. There must be one."""

    def find():
        links = open_files(*pids)
        tables = "".join(Path(f"/proc/net/{table}").read_text() for table in ("tcp", "tcp6"))
        rows = (row for row in map(str.split, tables.splitlines()) if row[3] == "0A")
        return {(row[1][:-5], int(row[1][-4:], 16)) for row in rows if f"socket:[{row[9]}]" in links}

    # A table that changes while it is read can lack a row.
    return await_condition(find, "a listening socket")


_port_claims = []


def free_port():
    """A port whose successor is free too, from below the ranges that dlaunch and the kernel choose from.

    An abstract socket named after it keeps it from all other tests on this machine, until `release_ports`.
    """
    for port in random.SystemRandom().sample(range(10000, 15000, 2), 2500):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0dlaunch-test-port-{port}")
            for number in (port, port + 1):
                with socket.socket() as probe:
                    probe.bind(("", number))
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port
    raise AssertionError("out of ports")


def release_ports():
    while _port_claims:
        _port_claims.pop().close()
