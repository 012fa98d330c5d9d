"""--chdir, on one machine."""

import json
import socket

import pytest

from support.peers import DESCRIBE, column, described

BOTH_WAYS = pytest.mark.parametrize("mode", [[], ["--launcher", "local", "--nnodes", 1]], ids=["alone", "fan-out"])


@BOTH_WAYS
@pytest.mark.parametrize(
    "spelling", ["home/it's here", "./home/../home/it's here/", "~/it's here", "{}/home/it's here"]
)
def test_ranks_run_in_the_folder(run, mode, spelling):
    folder = run.folder / "home/it's here"
    folder.mkdir(parents=True)
    job = run.run(*mode, "--chdir", spelling.format(run.folder), *DESCRIBE, env={"HOME": folder.parent})
    [rank] = described(job)
    assert (rank["cwd"], rank["env"]["PWD"]) == (str(folder), str(folder))


@BOTH_WAYS
def test_pwd_keeps_the_name_of_a_link(run, mode):
    (run.folder / "real/deep").mkdir(parents=True)
    (run.folder / "link").symlink_to("real/deep")

    def pwd(folder):
        return column(described(run.run(*mode, "--chdir", folder, *DESCRIBE, env={"PWD": run.folder})), "PWD")

    assert pwd("link") == [str(run.folder / "link")]
    assert pwd("link/..") == [str(run.folder / "real")]


@BOTH_WAYS
def test_the_program_and_the_logs_are_there_and_the_report_is_here(run, mode):
    run.script("work/program", "#!/bin/sh\necho $PWD; [ $DLAUNCH_ATTEMPT = 1 ]\n")
    run.script("program", "#!/bin/sh\necho the wrong one\n")
    flags = ["--chdir", "work", "--log-dir", "logs", "--redirects", 1, "--report", "report.json", "--max-restarts", 1]
    run.run(*mode, *flags, "program")
    assert [log.read_text() for log in run.folder.glob("work/logs/*/*/0/stdout.log")] == [f"{run.folder}/work\n"] * 2
    assert json.loads((run.folder / "report.json").read_text())["restarts"] == 1


@BOTH_WAYS
@pytest.mark.parametrize(("folder", "why"), [("absent", "No such file"), ("file", "Not a directory")])
def test_a_folder_that_cannot_be_entered_is_named_with_its_host(run, mode, folder, why):
    run.script("file", "")
    job = run.report(*mode, "--chdir", folder, "echo", "ran", code=125)
    assert f"{folder}' on {socket.gethostname()}: {why}" in job.json["reason"] and "--chdir" in job.err
    assert job.out == ""


def test_an_empty_folder_and_an_unknown_home_are_refused(run):
    assert "--chdir is empty" in run.run("--chdir", "", "true", code=2).err
    assert "HOME is not set on" in run.run("--chdir", "~", "true", env={"HOME": None}, code=125).err
