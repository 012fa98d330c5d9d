"""The commands and options of dlaunchctl 0.1.0. It took no abbreviations."""

import json
import re

import pytest

from compatibility.recordings import install_site
from support.peers import LISTEN, only_programs

JOB_COMMANDS = ["jobs", "status", "stacks", "stop"]
STORE_COMMANDS = [
    (["kv", "set", "key", "7"], ""),
    (["kv", "get", "key"], "7\n"),
    (["kv", "get", "key", "--raw"], "7"),
    (["kv", "add", "key"], "8\n"),
    (["kv", "add", "key", "-10"], "-2\n"),
    (["kv", "add", "other", "1"], "1\n"),
    (["kv", "wait", "key", "other"], ""),
    (["kv", "list"], "key\nother\n"),
    (["kv", "list", "o"], "other\n"),
    (["kv", "delete", "key"], ""),
    (["kv", "list"], "other\n"),
    (["barrier", "name", "1", "--member", "0"], ""),
]


@pytest.fixture(params=["flags", "equals", "variables"])
def keyed_ctl(run, request):
    """Runs dlaunchctl against a daemon that needs a key, with both named in one of three ways."""
    key = run.secret()
    address = run.daemon("--secret-file", key).address
    words, variables = {
        "flags": (["--daemon", address, "--secret-file", key], {}),
        "equals": ([f"--daemon={address}", f"--secret-file={key}"], {}),
        "variables": ([], {"DLAUNCH_DAEMON": address, "DLAUNCH_SECRET_FILE": key}),
    }[request.param]

    def ctl(*arguments, **options):
        return run.ctl(*arguments, *words, env=variables, **options)

    ctl.flags = ["--daemon", address, "--secret-file", key]
    return ctl


def test_store_commands(run, keyed_ctl):
    for words, output in STORE_COMMANDS:
        assert keyed_ctl(*words, "--timeout", "5m").out == output, words
    with run.script("value", "from input").open() as file:
        keyed_ctl("kv", "set", "key", stdin=file)
    assert keyed_ctl("kv", "get", "key").out == "from input\n"
    keyed_ctl("kv", "get", "absent", code=1)
    keyed_ctl("kv", "wait", "absent", "--timeout", "50ms", code=124)
    assert "member 0 never came" in keyed_ctl("barrier", "name", 2, "--member", 1, "--timeout", "50ms", code=124).err


def test_job_commands_at_a_daemon(run, keyed_ctl):
    job = run.start(*keyed_ctl.flags, "--rdzv-id", "run7", *LISTEN, "TERM=0", env=only_programs(run))
    job.ready(1)
    assert re.search(r"^run7 +#1 .*running", keyed_ctl("jobs").out, re.MULTILINE)
    for name in ("run7", "ru", "#1"):
        assert keyed_ctl("status", name).out.startswith("job run7: running\n")
    assert "rank 0" in keyed_ctl("stacks", "run7").out
    assert keyed_ctl("stop", "run7").out == "stopped job run7 (#1)\n"
    assert "got TERM" in job.finish(143).out
    assert "run7" not in keyed_ctl("jobs").out and "run7" in keyed_ctl("jobs", "--all").out
    keyed_ctl("status", "absent", code=1)


def test_kill_skips_the_grace_period(run):
    job = run.start("--shutdown-timeout", "1h", *LISTEN)
    job.ready(1)
    run.ctl("stop", "--kill", job.pid)
    job.finish(143)


@pytest.mark.parametrize("command", JOB_COMMANDS)
def test_local_overrides_the_variable(run, command):
    job = run.start(*LISTEN, "TERM=0", env=only_programs(run))
    job.ready(1)
    words, variables = [command] if command == "jobs" else [command, job.pid], {"DLAUNCH_DAEMON": run.daemon().address}
    about_the_job = "rank 0" if command == "stacks" else str(job.ready(1)[0] if command == "status" else job.pid)
    assert about_the_job not in run.ctl(*words, env=variables, code=None).out
    assert about_the_job in run.ctl(*words, "--local", env=variables).out


@pytest.mark.parametrize("command", JOB_COMMANDS)
def test_user_narrows_an_administrators_view(run, command):
    keys = install_site(run) / "keys"
    address = run.daemon(
        "--config", run.script("site.json", json.dumps({"administrators": ["admin"]})), "--key-dir", keys
    ).address
    flags = ["--daemon", address, "--secret-file"]
    run.start(*flags, keys / "alice.key", "--rdzv-id", "run7", *LISTEN, "TERM=0", env=only_programs(run)).ready(1)
    words = [command, *["run7"] * (command != "jobs"), *flags, keys / "admin.key", "--user"]
    about_the_job = "rank 0" if command == "stacks" else "run7"
    assert about_the_job not in run.ctl(*words, "bob", code=None).out
    assert about_the_job in run.ctl(*words, "alice").out


@pytest.mark.parametrize("flag", ["-o", "--output", None])
def test_keygen_writes_a_private_named_key(run, flag):
    path = run.folder / ("made.key" if flag else "config/dlaunch/key")
    run.ctl("keygen", "carol", *([flag, path] if flag else []))
    assert re.fullmatch(r"dlaunch-key carol [0-9a-f]{8} [0-9a-f]{64}\n", path.read_text())
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_doctor_takes_dlaunchs_options_in_any_spelling(run):
    output = run.ctl("doctor", "--nn=2", "--json", "--gpu_b", "none", env={"DLAUNCH_LAUNCHER": "local"}).out
    assert len(json.loads(output)["nodes"]) == 2


@pytest.mark.parametrize(
    ("words", "pattern"),
    [
        (["--version"], r"^dlaunchctl \d+\.\d+\.\d+\n$"),
        (["--help"], "keygen"),
        (["-h"], "keygen"),
        (["--help-all"], "--member"),
        (["stop", "--help"], "--kill"),
        (["kv", "get", "-h"], "--raw"),
        (["doctor", "--help"], "dlaunch's options"),
    ],
)
def test_it_describes_itself(run, words, pattern):
    assert re.search(pattern, run.ctl(*words).out)
