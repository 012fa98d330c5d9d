"""Text from users and hosts cannot reach a terminal as an escape, nor pass for a line of dlaunch's."""

import json
import os
import sys

import pytest

from support.peers import missing
from support.processes import DLAUNCH, DLAUNCHCTL, RENDEZVOUSD

RAW = "a\x1b[31m\u009b"
SHOWN = r"a\x1b[31m\xc2\x9b"


def is_plain(job):
    return (job.out + job.err).replace("\n", "").isprintable()


def test_the_name_of_the_host(run):
    if os.geteuid() != 0:
        missing("root, to name a host,")
    rename = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
    as_host = ["unshare", "--uts", sys.executable, "-c", rename, RAW + "\nx y"]
    job = run.spawn(*as_host, DLAUNCH, "-v", "-l", "echo", "hi").finish()
    assert job.out == rf"[0@{SHOWN}\x0ax y] hi" + "\n"
    assert rf"{SHOWN}\x0ax y" in job.err and is_plain(job)
    doctor = run.spawn(*as_host, DLAUNCHCTL, "doctor").finish()
    assert SHOWN in doctor.out and is_plain(doctor)


@pytest.mark.parametrize("template", ["", "${role_name}"])
def test_a_role_in_a_prefix(run, template):
    job = run.run("--role", RAW, "--tee", 1, "--log-line-prefix-template", template, "echo", "hi")
    assert SHOWN in job.out and is_plain(job)


def test_a_value_in_a_warning(run):
    job = run.run("-x", f"CUDA_VISIBLE_DEVICES={RAW}", "true", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert f"{SHOWN} is ignored" in job.err and is_plain(job)


@pytest.mark.parametrize("command", [[DLAUNCH], [DLAUNCHCTL], [DLAUNCHCTL, "jobs"], [RENDEZVOUSD]])
def test_a_usage_error(run, command):
    job = run.spawn(*command, f"--{RAW}\nforged").finish(2)
    assert rf"{SHOWN}\x0aforged" in job.err and is_plain(job)


def test_a_long_id_is_cut_between_characters_for_its_log_folder(run):
    run.run("--rdzv-id", "\u20ac" * 100, "--log-dir", "logs", "true")
    assert [folder.name[:-6] for folder in (run.folder / "logs").iterdir()] == ["\u20ac" * 66 + "_"]


def test_json_is_valid_whatever_the_bytes(run):
    not_utf8 = os.fsdecode(b"\xed\xa0\x80\xf4\x90\x80\x80\xe2\x82")
    plan = json.loads(run.run("--rdzv-id", not_utf8, "--dry-run=json", "true").out)
    assert set(plan["job_id"]) == {"\ufffd"}
    fail = ["sh", "-c", 'echo "$DLAUNCH_JOB_ID" >&2; exit 3']
    flags = ["--rdzv-id", not_utf8, "--report", "report.json", "--log-dir", "logs", "--redirects", 2]
    job = run.run(*flags, *fail, env={"TORCHELASTIC_ERROR_FILE": "error.json"}, code=3)
    assert r"| \xed\xa0\x80" in job.err and is_plain(job)
    error = json.loads((run.folder / "error.json").read_bytes().decode())
    assert error["message"]["extraInfo"]["py_callstack"] == plan["job_id"]
    assert json.loads((run.folder / "report.json").read_bytes().decode())["job_id"] == plan["job_id"]
