"""rendezvousd under systemd's protocols, its configuration, its logs and its metrics."""

import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import pytest

from support.peers import missing, require
from support.processes import BIN, PATIENCE, RENDEZVOUSD, ROOT, await_condition, free_port
from support.site import Site

UNITS = [ROOT / "configs" / f"rendezvousd.{kind}" for kind in ("service", "socket")]


def test_systemd_accepts_the_units_and_calls_them_hardened(run):
    require("systemd-analyze")
    for unit in UNITS:
        run.script(unit.name, unit.read_text().replace("=rendezvousd --", f"={BIN}/rendezvousd --"), 0o644)
    check = run.spawn("systemd-analyze", "verify", "--man=no", *(run.folder / unit.name for unit in UNITS)).finish()
    assert "rendezvousd" not in check.err
    security = run.spawn("systemd-analyze", "security", "--offline=true", "--threshold=20", UNITS[0]).finish().out
    assert float(re.search(r"Overall exposure level for rendezvousd.service: ([\d.]+)", security)[1]) <= 2.0


def test_readiness_watchdog_reload_and_stop_reach_the_notify_socket(run):
    config = run.script("site.json", "{}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind(str(run.folder / "notify"))
        notify.settimeout(PATIENCE)

        def hear(start):
            while not (message := notify.recv(4096).decode()).startswith(start):
                assert message == "WATCHDOG=1"
            return message

        env = {"NOTIFY_SOCKET": run.folder / "notify", "WATCHDOG_USEC": 150_000}
        daemon = run.spawn(RENDEZVOUSD, "--config", config, "--listen", "127.0.0.1:0", env=env)
        address = hear("READY=1\nSTATUS=listening on ").split()[-1]
        run.ctl("kv", "set", "k", "v", "--daemon", address, "--timeout", 0)
        for _ in range(3):
            hear("WATCHDOG=1")
        for text, status in (("{}", "listening"), ('{"lisen": 1}', "the reload failed")):
            config.write_text(text)
            daemon.signal(signal.SIGHUP)
            hear("RELOADING=1\nMONOTONIC_USEC=")
            hear(f"READY=1\nSTATUS={status}")
        daemon.signal(signal.SIGTERM)
        hear("STOPPING=1")
        daemon.finish()


def test_socket_activation(run):
    require("systemd-socket-activate")
    address = f"127.0.0.1:{free_port()}"
    activator = run.spawn("systemd-socket-activate", "--listen", address, RENDEZVOUSD)
    activator.wait_for("Listening on")
    try:
        assert run.run("--daemon", address, "echo", "woken").out == "woken\n"
        assert activator.wait_for("^listening on (.*)") == [address]
    finally:
        activator.signal(signal.SIGTERM)  # It has dropped the variable by which the test would find it.
    activator.finish()


@pytest.mark.parametrize("differs", [False, True])
def test_a_listen_that_systemds_socket_overrides_earns_a_warning(run, differs):
    require("systemd-socket-activate")
    address = f"127.0.0.1:{free_port()}"
    config = run.script("site.json", json.dumps({"listen": "127.0.0.1:29555" if differs else address}))
    daemon = run.spawn("systemd-socket-activate", "--listen", address, RENDEZVOUSD, "--config", config)
    daemon.wait_for("Listening on")
    try:
        run.ctl("kv", "set", "k", "v", "--daemon", address)
        config.write_text('{"listen": "127.0.0.1:29556"}')
        daemon.signal(signal.SIGHUP)
        daemon.wait_for("reloaded")
    finally:
        daemon.signal(signal.SIGTERM)
    pattern = r"warning: listen is 127.0.0.1:(\d+), .* `systemctl edit rendezvousd.socket`"
    assert re.findall(pattern, daemon.finish().err) == ["29555"] * differs + ["29556"]
    assert "until a restart" not in daemon.err


@pytest.mark.parametrize(
    ("settings", "flags", "code"),
    [("{", [], 2), ("{", ["--check-config"], 2), ('{"state_dir": "state", "log_format": "json"}', [], 125)],
)
def test_the_journal_gets_the_reason_for_an_exit_as_an_error(run, settings, flags, code):
    run.script("state/state.db", "damaged" * 1000)
    command = [RENDEZVOUSD, "--config", run.script("site.json", settings), "--listen", "127.0.0.1:0", *flags]
    plain = run.spawn(*command).finish(code).err
    with open(run.folder / "log", "wb") as log:
        stream = os.fstat(log.fileno())
        run.spawn(*command, env={"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}, stderr=log).finish(code)
    assert plain.startswith("rendezvousd: ") and (run.folder / "log").read_text() == "<3>" + plain


def test_a_state_folder_outside_the_sandbox_is_told_its_cure(run):
    if os.geteuid() != 0:
        missing("root, to mount a read-only disk,")
    (run.folder / "disk").mkdir()
    mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o ro none disk && exec "$@"', "sh"]
    for folder in ("disk", "disk/new"):
        error = run.spawn(*mount, RENDEZVOUSD, "--listen", "127.0.0.1:0", "--state-dir", folder).finish(125).err
        assert "Read-only file system; under systemd, add its folder to ReadWritePaths=" in error


def test_files_that_the_daemons_user_may_not_open_are_told_their_cure(run):
    # Without its capabilities, root too is held to a file's mode.
    daemon = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0) + [RENDEZVOUSD]
    key = run.script("keys/bob.key", "", 0)
    error = run.spawn(*daemon, "--key-dir", key.parent, "--check-config").finish(2).err
    assert f"Permission denied; `chown {os.geteuid()}` it" in error and "keygen" not in error
    state = run.script("state/state.db", "", 0)
    error = run.spawn(*daemon, "--listen", "127.0.0.1:0", "--state-dir", state.parent).finish(125).err
    assert f"Permission denied; `chown -R {os.geteuid()}` its folder" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"lisen": "a:1"}', "site.json: lisen is not a setting"),
        ('{"limits": {"job": 1}}', "limits.job is not a setting"),
        ('{"limits": {"jobs": -1}}', "limits.jobs takes a whole number from 1"),
        ('{"limits": {"bytes": "1GiB"}}', 'limits.bytes takes a whole number from 1 to 1099511627776, not "1GiB"'),
        ('{"limits": 5}', "limits takes an object"),
        ('{"insecure": "yes"}', "insecure takes true or false"),
        ('{"listen": "a:b"}', "listen takes HOST:PORT"),
        ('{"torch_clients": ["10.0.0.0/33"]}', "torch_clients takes networks"),
        ('{"administrators": "root"}', "administrators takes a list"),
        ('{"keep_finished": "soon"}', "keep_finished takes a time"),
        ('{"key_dir": "absent"}', "key_dir: cannot read"),
        ('{"insecure": true, "insecure": false}', "'insecure' is there twice"),
        ('{\n"insecure": true,\n}', "line 3"),
        ("[" * 100_000, "nested too deeply"),
        ('{"torch_clients": [' + "{}," * 340_000 + "{}]}", "torch_clients takes networks"),
        ("[]", "takes an object"),
        ("", "parse error"),
    ],
    ids=lambda text: text[:30],
)
def test_check_config_names_what_is_wrong(run, text, message):
    config = run.script("site.json", text)
    assert message in run.spawn(RENDEZVOUSD, "--config", config, "--check-config").finish(2).err


def test_the_shipped_configuration_is_valid_and_checking_it_touches_nothing(run):
    config = run.script("etc/site.json", (ROOT / "configs/rendezvousd.json").read_text())
    (run.folder / "etc/keys").mkdir()
    check = run.spawn(RENDEZVOUSD, "--config", config, "--state-dir", "state", "--check-config").finish()
    assert check.out == "the configuration is valid, with 0 keys\n" and not (run.folder / "state").exists()


def test_a_bad_reload_keeps_the_old_settings(run):
    site = Site(run, ["alice"], limits={"keys": 1})
    assert "limits.keys takes" in site.reload(limits={"keys": "many"})
    run.ctl("kv", "set", "a", "1", *site.flags("alice"))
    run.ctl("kv", "set", "b", "1", *site.flags("alice"), code=125)
    assert "reloaded, with 1 key" in site.reload(limits={"keys": 2}, state_dir="elsewhere")
    run.ctl("kv", "set", "b", "1", *site.flags("alice"))
    site.daemon.wait_for("stay as they were until a restart")


@pytest.mark.parametrize("form", ["text", "json", "journal"])
def test_a_jobs_name_stays_plain_text(run, form):
    name = 'a\n<0>forged "\\ \x1b[2J \udcff {}%s'
    shown = r"""a\x0a<0>forged "\ \x1b[2J \xff {}%s"""
    with open(run.folder / "log", "wb") as log:
        stream = os.fstat(log.fileno())
        flags, env = ["--log-format", form], {}
        if form == "journal":
            flags, env = [], {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        daemon = run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", *flags, env=env, stderr=log)
    (address,) = daemon.wait_for("listening on (.*)\n")
    run.run("--daemon", address, "--rdzv-id", name, "true")
    assert run.ctl("jobs", "--all", "--daemon", address).out.splitlines()[1].startswith(shown)
    (line,) = await_condition((run.folder / "log").read_text, "the log").splitlines()
    message = f"job '{shown}' ended with code 0"
    assert json.loads(line)["message"] == message if form == "json" else line.endswith(message)
    assert line.startswith("<6>job") == (form == "journal")


def test_the_json_log_is_utf_8_whatever_a_job_is_called(run):
    with open(run.folder / "log", "wb") as log:
        daemon = run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", "--log-format", "json", stderr=log)
    (address,) = daemon.wait_for("listening on (.*)\n")
    run.run("--daemon", address, "--rdzv-id", b"\xed\xa0\x80\xf4\x90\x80\x80", "true")
    line = await_condition((run.folder / "log").read_bytes, "the log").decode()
    assert json.loads(line)["message"].endswith("ended with code 0")


def fetch(address, path, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(f"http://{address}{path}", **options), timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_metrics_and_health(run):
    require("promtool")
    site = Site(run, ["alice", "bob"], metrics_listen="127.0.0.1:0")
    (address,) = site.daemon.wait_for("^metrics on (.*)\n")
    run.run(*site.flags("alice"), "false", code=1)
    run.ctl("kv", "set", "k", "v", *site.flags("bob"))
    run.ctl("jobs", *site.flags(), code=125)
    host, port = address.split(":")
    with socket.create_connection((host, port)) as idle, socket.create_connection((host, port)) as rude:
        idle.sendall(b"GET /met")
        rude.sendall(b"\xff" * 20_000)
        status, text = fetch(address, "/metrics")
    assert status == 200
    for line in (
        'jobs_failed_total{user="alice"} 1',
        'store_keys{user="bob"} 1',
        "refusals_total 1",
        "state_writable 1",
    ):
        assert f"\nrendezvousd_{line}\n" in text
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    assert fetch(address, "/healthz") == (200, "ok\n")
    assert (fetch(address, "/other")[0], fetch(address, "/metrics", method="DELETE")[0]) == (404, 405)
    site.daemon.signal(signal.SIGTERM)
    site.daemon.finish()
