"""The doctor on this machine. The cluster tests run it across hosts."""

import json

from support.processes import DLAUNCHCTL


def test_options_about_a_program_do_not_disturb_the_examination(run):
    variables = {"DLAUNCH_MODULE": 1, "DLAUNCH_PRELOAD": "absent", "DLAUNCH_REPORT": "report.json", "PET_TEE": 3}
    flags = ["--pass-local-rank", "--log-line-prefix-template", "[${rank}]", "--label", "--store", "rank0"]
    doctor = run.spawn(DLAUNCHCTL, "doctor", "--json", "--launcher", "local", "--nnodes", 2, *flags, env=variables)
    assert len(json.loads(doctor.finish().out)["nodes"]) == 2
    assert doctor.err == "" and not (run.folder / "report.json").exists()


def test_a_job_that_cannot_be_set_up_is_a_finding(run):
    doctor = run.spawn(DLAUNCHCTL, "doctor", "--json", "--secret-file", "absent").finish(1)
    (finding,) = json.loads(doctor.out)["findings"]
    assert finding["severity"] == "error" and "'absent'" in finding["text"]
    assert doctor.err == ""


def test_the_doctor_says_whom_it_is_waiting_for_and_nothing_else(run):
    ssh = run.folder / "ssh"  # A stand-in for a login that hangs.
    ssh.write_text("#!/bin/sh\nexec sleep 1000\n")
    ssh.chmod(0o755)
    path = {"PATH": f"{run.folder}:{run.env['PATH']}"}
    doctor = run.spawn(DLAUNCHCTL, "doctor", "--hosts", "slow.invalid", env=path)
    doctor.wait_for("missing: slow.invalid")
    assert all(line.startswith("dlaunch: waiting for ") for line in doctor.err.splitlines())
