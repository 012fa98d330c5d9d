"""dlaunchctl kv and barrier."""

import os
import random

import pytest

from support.processes import DLAUNCHCTL, free_port


@pytest.fixture
def daemon(run):
    run.env["DLAUNCH_DAEMON"] = run.daemon().address


def test_each_command(run, daemon):
    waiter = run.spawn(DLAUNCHCTL, "kv", "wait", "a", "n")
    assert run.ctl("kv", "get", "a", code=1).out == ""
    run.ctl("kv", "set", "--", "a", "--two words")
    run.ctl("kv", "set", "a\n\x1b", "")
    assert [run.ctl("kv", "add", "n", *amount).out for amount in ([], [5], [-8])] == ["1\n", "6\n", "-2\n"]
    waiter.finish()
    assert (run.ctl("kv", "get", "a").out, run.ctl("kv", "get", "a\n\x1b").out) == ("--two words\n", "\n")
    assert (run.ctl("kv", "list").out, run.ctl("kv", "list", "n").out) == ("a\na\\x0a\\x1b\nn\n", "n\n")
    assert "other than a 64-bit" in run.ctl("kv", "add", "a", code=125).err
    run.ctl("kv", "delete", "a")
    run.ctl("kv", "delete", "a", code=1)
    assert "timed out waiting for 'a'" in run.ctl("kv", "wait", "a", "n", "--timeout", "50ms", code=124).err


def test_any_bytes_through_standard_input(run, daemon):
    data = random.Random(3).randbytes(1 << 20)
    (run.folder / "data").write_bytes(data)
    with open(run.folder / "data", "rb") as file:
        run.ctl("kv", "set", "blob", stdin=file)
    assert run.ctl("kv", "get", "blob", "--raw").raw == data
    with open("/dev/zero", "rb") as endless:
        assert "a value may have at most" in run.ctl("kv", "set", "blob", stdin=endless, code=125).err


def test_inside_a_rank_they_use_the_jobs_store(run, daemon):
    run.env["PATH"] += f":{os.path.dirname(DLAUNCHCTL)}"
    script = "dlaunchctl kv add sum $RANK >/dev/null && dlaunchctl barrier added 4 && dlaunchctl kv get sum"
    assert run.run("--nnodes", 2, "--nproc-per-node", 2, "--launcher", "local", "sh", "-c", script).lines == ["6"] * 4
    run.ctl("kv", "get", "sum", code=1)
    job = run.run("--nproc-per-node", 2, "sh", "-c", "[ $RANK = 1 ] || dlaunchctl barrier b 2 --timeout 0.1", code=124)
    assert "member 1 never came" in job.err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["kv", "get", "a"], 2, "name a store with --daemon"),
        (["kv", "get", "a", "--daemon", ""], 2, "it is empty"),
        (["kv", "add", "a", "1.5", "--daemon", "127.0.0.1:1"], 2, "a whole number"),
        (["kv", "get", "a", "b", "--daemon", "127.0.0.1:1"], 2, "not expected"),
        (["barrier", "b", "0", "--daemon", "127.0.0.1:1"], 2, "a whole number"),
        (["kv"], 2, "subcommand"),
    ],
)
def test_bad_input(run, arguments, code, message):
    assert message in run.ctl(*arguments, code=code).err


def test_an_absent_daemon_is_named(run):
    flags = ["--daemon", f"127.0.0.1:{free_port()}", "--timeout", "0.1"]
    assert "Connection refused" in run.ctl("kv", "get", "a", *flags, code=125).err
