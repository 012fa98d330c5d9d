"""The options, settings and key files of rendezvousd 0.1.0. It took no abbreviations."""

import json
import re
import urllib.request

import pytest

from compatibility.recordings import install_site
from support.peers import LISTEN
from support.processes import PATIENCE, RENDEZVOUSD, free_port
from support.wire import NativeClient, assert_torch_store_works


@pytest.fixture(params=["flag", "equals", "setting"])
def daemon_with(run, request):
    """Starts a daemon with one option, given in one of three ways."""

    def start(flag, value, setting=None):
        config = run.script("settings.json", json.dumps(setting or {flag[2:].replace("-", "_"): str(value)}))
        words = {"flag": [flag, value], "equals": [f"{flag}={value}"], "setting": ["--config", config]}[request.param]
        daemon = run.spawn(RENDEZVOUSD, *words, *["--listen", "127.0.0.1:0"] * (flag != "--listen"))
        daemon.address, port = daemon.wait_for(r"^listening on (.*:(\d+))\n")[0]
        daemon.port = int(port)
        return daemon

    return start


def test_listen(daemon_with):
    address = f"127.0.0.7:{free_port()}"
    assert daemon_with("--listen", address).address == address


def test_state_dir(run, daemon_with):
    first = daemon_with("--state-dir", "state")
    run.ctl("kv", "set", "key", "kept", "--daemon", first.address)
    first.popen.terminate()
    first.finish()
    assert run.ctl("kv", "get", "key", "--daemon", run.daemon("--state-dir", "state").address).out == "kept\n"


@pytest.mark.parametrize(
    ("flag", "value", "key"), [("--key-dir", "keys", "keys/alice.key"), ("--secret-file", "shared.key", "shared.key")]
)
def test_keys(run, daemon_with, flag, value, key):
    site = install_site(run)
    words = ["kv", "list", "--daemon", daemon_with(flag, site / value).address, "--secret-file"]
    run.ctl(*words, site / key)
    run.ctl(*words, "none", code=125)


def test_metrics_listen(daemon_with):
    (address,) = daemon_with("--metrics-listen", "127.0.0.1:0").wait_for(r"^metrics on (.*)\n")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://{address}/healthz", timeout=PATIENCE).read() == b"ok\n"


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("auto", r"[-\d]+T[:.\d]+ rendezvousd info: "),
        ("text", r"[-\d]+T[:.\d]+ rendezvousd info: "),
        ("journal", "<6>"),
        ("json", r'\{"time":"[-\d]+T[:.\d]+Z","level":"info","message":"'),
    ],
)
def test_log_format(run, daemon_with, name, start):
    daemon = daemon_with("--log-format", name)
    run.run("--daemon", daemon.address, "--rdzv-id", "run7", "true")
    daemon.wait_for(f"^{start}job 'run7' ended with code 0")


def test_torch_clients(daemon_with):
    networks = ["127.9.0.0/16", "127.0.0.1/32"]
    assert_torch_store_works(daemon_with("--torch-clients", ",".join(networks), {"torch_clients": networks}).port)


def test_store_size(daemon_with):
    client = NativeClient(daemon_with("--store-size", "64KiB", {"limits": {"bytes": 65536}}).port)
    assert client.ask(NativeClient.SET, [b"key"], [bytes(64_500)])["status"] == NativeClient.OK
    assert client.ask(NativeClient.SET, [b"key"], [bytes(65_536)])["status"] == NativeClient.REFUSED


def test_insecure_is_accepted(run):
    """Its effect takes a second host, so tests/cluster shows that."""
    for words in (["--insecure"], ["--config", run.script("settings.json", '{"insecure": true}')]):
        assert NativeClient(run.daemon(*words).port).refusal is None


def test_the_limits_that_have_no_flag(run):
    limits = {"keys": 1, "jobs": 1, "connections": 3}
    daemon = run.daemon("--config", run.script("settings.json", json.dumps({"limits": limits})))
    client = NativeClient(daemon.port)
    statuses = [client.ask(NativeClient.SET, [key], [b""])["status"] for key in (b"first", b"second")]
    assert statuses == [NativeClient.OK, NativeClient.REFUSED]
    run.start("--daemon", daemon.address, *LISTEN).ready(1)
    assert "limit of 1 jobs" in run.run("--daemon", daemon.address, "true", code=125).err
    callers = [NativeClient(daemon.port) for _ in range(2)]
    assert "limit of 3 connections" in callers[-1].refusal


def test_the_stored_configuration_and_keys_are_valid(run):
    """It has every setting, comments, paths relative to itself, a rotated key and one without a name."""
    output = run.spawn(RENDEZVOUSD, "--check-config", "--config", install_site(run) / "rendezvousd.json").finish().out
    assert output == "the configuration is valid, with 4 keys\n"


@pytest.mark.parametrize(
    ("flag", "pattern"), [("--version", r"^rendezvousd \d+\.\d+\.\d+\n$"), ("--help", "--key-dir"), ("-h", "--key-dir")]
)
def test_it_describes_itself(run, flag, pattern):
    assert re.search(pattern, run.spawn(RENDEZVOUSD, flag).finish().out)
