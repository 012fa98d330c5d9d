"""The Debian package and its units under real systemd, by the steps of docs/rendezvousd.md."""

import json
import re
import shutil
import subprocess

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.peers import require
from support.processes import BIN, DLAUNCH, PATIENCE, SANITIZERS, await_condition
from support.systemd import Machine

pytestmark = [
    pytest.mark.full,
    pytest.mark.xdist_group("systemd"),  # One worker runs them in turn, and makes the package once.
    pytest.mark.skipif(bool(SANITIZERS), reason="packages are not built with sanitizers"),
]

SERVICE, SOCKET = "rendezvousd.service", "rendezvousd.socket"
SETTINGS = "/etc/dlaunch/rendezvousd.json"
AT_DAEMON = "--daemon 127.0.0.1"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    require("dpkg-shlibdeps")
    folder = tmp_path_factory.mktemp("package")
    subprocess.run(["cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", folder], check=True)
    (path,) = folder.glob("dlaunch_*.deb")
    return path


def install(machine, package):
    shutil.copy(package, machine.path("/root/dlaunch.deb"))
    machine.shell("dpkg --install /root/dlaunch.deb")


def enable(machine):
    """Root's key is alice's."""
    machine.shell(
        "dlaunchctl keygen alice; install -o dlaunch -m 600 ~/.config/dlaunch/key /etc/dlaunch/keys/alice.key"
    )
    machine.shell("systemctl enable --now rendezvousd")


@pytest.fixture
def head(run, package):
    """A machine on which the service runs."""
    with Machine(run).booted() as machine:
        install(machine, package)
        enable(machine)
        yield machine


def states(machine, verb):
    return machine.shell(f"systemctl {verb} {SERVICE} {SOCKET}", code=None).out.split()


def change_settings(machine, **changes):
    path = machine.path(SETTINGS)
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def edit_unit(machine, unit, text):
    """What `systemctl edit` does."""
    folder = machine.path(f"/etc/systemd/system/{unit}.d")
    folder.mkdir()
    (folder / "override.conf").write_text(text)
    machine.shell("systemctl daemon-reload")


def await_journal(machine, priority, text):
    """The daemon's own line with that text, at exactly that priority."""
    command = f"journalctl --identifier rendezvousd --priority {priority}..{priority} --output cat"

    def find():
        return next((line for line in machine.shell(command).out.splitlines() if text in line), None)

    return await_condition(find, f"{text!r} at priority {priority}")


def await_giving_up(machine):
    await_condition(lambda: machine.show(SERVICE, "ActiveState") == "failed", "systemd to give up")


def test_from_installing_through_a_reboot_to_purging(run, package):
    machine = Machine(run)
    with machine.booted():
        install(machine, package)
        assert states(machine, "is-enabled") == ["disabled"] * 2 and states(machine, "is-active") == ["inactive"] * 2
        enable(machine)
        assert states(machine, "is-active") == ["active"] * 2
        assert re.match(r"listening on \S+:29400", machine.show(SERVICE, "StatusText"))
        machine.shell(f"dlaunchctl kv set k kept {AT_DAEMON}")

    with machine.booted():
        assert states(machine, "is-active") == ["active"] * 2
        before = machine.show(SERVICE, "InvocationID")
        install(machine, package)
        assert machine.show(SERVICE, "InvocationID") != before
        assert machine.shell(f"dlaunchctl kv get k {AT_DAEMON}").out == "kept\n"

        machine.shell("dpkg --purge dlaunch")
        assert states(machine, "is-active") == ["inactive"] * 2
        assert machine.shell("find /etc/systemd -name 'rendezvousd*'").out == ""
        machine.shell("test -e /etc/dlaunch/keys/alice.key -a -e /var/lib/dlaunch/state.db")


def test_a_call_starts_the_stopped_service_in_its_sandbox(head):
    head.shell("systemctl stop rendezvousd")
    assert states(head, "is-active") == ["inactive", "active"]
    assert head.shell(f"dlaunch {AT_DAEMON} echo woken").out == "woken\n"
    status = head.path(f"/proc/{head.show(SERVICE, 'MainPID')}/status").read_text()
    for line in ("CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"):
        assert line in status.splitlines()


def test_a_reload_takes_a_new_key_and_fails_on_what_is_wrong(head):
    as_bob = f"dlaunchctl kv set k v {AT_DAEMON} --secret-file /etc/dlaunch/keys/bob.key"
    head.shell("dlaunchctl keygen bob --output /etc/dlaunch/keys/bob.key")
    head.shell("systemctl reload rendezvousd", code=1)
    cure = re.search(r"`(chown \S+)` it", await_journal(head, "err", "bob.key"))[1]
    head.shell(as_bob, code=125)
    head.shell(f"{cure} /etc/dlaunch/keys/bob.key; systemctl reload rendezvousd")
    await_journal(head, "info", "reloaded, with 2 keys")
    head.shell(as_bob)

    head.path(SETTINGS).write_text("{")
    head.shell("systemctl reload rendezvousd", code=1)
    await_condition(lambda: "the reload failed" in head.show(SERVICE, "StatusText"), "the status line")
    head.shell(as_bob)


@pytest.mark.long
def test_a_job_outlives_a_crash_a_restart_and_the_watchdog(run, head):
    key = run.secret(text=head.path("/root/.config/dlaunch/key").read_text().strip())
    flags = [*AT_DAEMON.split(), "--secret-file", key, "--rdzv-id", "run7", "--nnodes", 2, "--max-restarts", 1]
    peers = [run.spawn(*head.network, DLAUNCH, *flags, "--heartbeat-timeout", PATIENCE, *ATTEMPTS) for _ in range(2)]
    ranks = await_round(peers, 2)
    for count, mishap in enumerate(["kill --signal KILL", "restart", "kill --signal STOP"], 1):
        before = head.show(SERVICE, "InvocationID")
        head.shell(f"systemctl {mishap} rendezvousd")
        added = head.shell(f"dlaunchctl kv add outages {AT_DAEMON} --timeout {PATIENCE}")
        assert added.out == f"{count}\n" and head.show(SERVICE, "InvocationID") != before
    assert "Watchdog timeout" in head.shell("journalctl --unit rendezvousd").out
    let_finish(ranks)
    assert len(ranks_of(*(peer.finish() for peer in peers))) == 2


@pytest.mark.parametrize(
    ("damaged", "reason"),
    [(SETTINGS, "parse error"), ("/var/lib/dlaunch/state.db", "state.db")],
    ids=["settings", "state"],
)
def test_the_reason_for_a_failed_start_is_an_error_in_the_journal(head, damaged, reason):
    head.shell("systemctl stop rendezvousd")
    head.path(damaged).write_text("damaged" * 1000)
    head.shell("systemctl start rendezvousd", code=1)
    await_journal(head, "err", reason)


def test_listen_earns_a_warning_whose_cure_works(head):
    change_settings(head, listen="127.0.0.1:29555")
    head.shell("systemctl restart rendezvousd")
    assert "`systemctl edit rendezvousd.socket`" in await_journal(head, "warning", "listen is 127.0.0.1:29555")
    edit_unit(head, SOCKET, "[Socket]\nListenStream=\nListenStream=127.0.0.1:29555\n")
    head.shell(f"systemctl restart {SOCKET} {SERVICE}")
    head.shell("dlaunchctl kv set k v --daemon 127.0.0.1:29555")


def test_a_state_folder_outside_the_sandbox_is_told_a_cure_that_works(head):
    head.shell("install -d -o dlaunch /srv/state")
    change_settings(head, state_dir="/srv/state")
    head.shell("systemctl restart rendezvousd", code=1)
    assert "ReadWritePaths=" in await_journal(head, "err", "Read-only file system")
    edit_unit(head, SERVICE, "[Service]\nReadWritePaths=/srv/state\n")
    head.shell("systemctl reset-failed rendezvousd; systemctl start rendezvousd")
    head.shell(f"dlaunchctl kv set k v {AT_DAEMON}; test -e /srv/state/state.db")


def test_a_full_disk_is_named_to_the_first_writer_and_in_the_status(head):
    head.shell("systemctl stop rendezvousd; mount -t tmpfs -o size=1m none /var/lib/dlaunch")
    head.shell("systemctl start rendezvousd")
    head.shell("cat /dev/zero >/var/lib/dlaunch/filler", code=1)
    error = head.shell(f"head -c 100000 /dev/zero | dlaunchctl kv set k {AT_DAEMON} --timeout 0", code=125).err
    assert "disk is full" in error
    await_condition(lambda: "disk is full" in head.show(SERVICE, "StatusText"), "the status line")
    head.shell("rm /var/lib/dlaunch/filler")
    await_condition(lambda: head.show(SERVICE, "StatusText").startswith("listening on"), "the status line")
    head.shell(f"dlaunchctl kv set k v {AT_DAEMON}")
