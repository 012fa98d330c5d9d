"""Programs that are not PyTorch's get their verdicts through NCCL's RAS, for which a stand-in answers here."""

import json
import re
import sys

import pytest

from support.processes import PROGRAMS, SHORT_TIMEOUT, await_condition, free_port

RANK = (sys.executable, PROGRAMS / "ras_stand_in.py")
FOUR = ("--nproc-per-node", 4)
WARN = ("--stall-warning", 2)
RANK_2 = r"rank 2 \(\S+, pid \d+\)"
MISSING = rf"{RANK_2} is missing from collective \d+ \(all_reduce\): it is in await_file \(ras_stand_in.py:\d+\)"


@pytest.fixture(autouse=True)
def own_port(run):
    run.env["NCCL_RAS_ADDR"] = f"127.0.0.1:{free_port()}"


def asked(folder):
    return (folder / "asked").read_text() if (folder / "asked").exists() else ""


def test_a_missing_rank_is_named_once_and_then_the_stall_passes(run):
    job = run.start(*FOUR, *WARN, *RANK, "missing")
    job.wait_for(rf"^dlaunch: collectives have stood still for \d+ s: {MISSING}$")
    (finding,) = json.loads(run.ctl("status", "--json", job.pid).out)["findings"]
    assert (finding["verdict"], finding["ranks"]) == ("missing", [2])
    run.script("go", "")
    job.wait_for("the stall has passed")
    run.script("end", "")
    assert job.finish().err.count("stood still") == 1


@pytest.mark.parametrize(
    ("trouble", "verdict"),
    [
        ("astray", rf"{RANK_2} is astray: it is in collective 58 \(broadcast\).* ranks 0-1,3 .* 58 \(all_reduce\)"),
        ("stopped", rf"{RANK_2} is missing from collective 58: it is stopped"),
        ("error", r"all ranks have arrived.*\n.*rank 0 .* has been told by NCCL of a peer that is gone"),
    ],
    ids=lambda value: value if value.isalpha() else "",
)
def test_each_kind_of_hang_gets_its_verdict(run, trouble, verdict):
    run.start(*FOUR, *WARN, *RANK, trouble).wait_for(verdict)


def test_one_agent_answers_for_all_and_the_next_does_if_it_cannot(run):
    """Each node has a port of its own here, as it would on a host of its own. The first one's serves no RAS."""
    first, second = free_port(), free_port()
    common = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", first, "--nproc-per-node", 2, *WARN)
    unknown_port = ("env", f"NCCL_RAS_ADDR=127.0.0.1:{free_port()}")
    job = run.start(*common, "--node-rank", 0, *unknown_port, *RANK, "missing")
    run.start(*common, "--node-rank", 1, *RANK, "missing", env={"NCCL_RAS_ADDR": f"127.0.0.1:{second}"})
    job.wait_for(MISSING)


def test_a_pause_on_all_ranks_names_nobody(run):
    job = run.start(*FOUR, *WARN, *RANK, "none")
    # They are at least a quarter of a second apart.
    await_condition(lambda: asked(run.folder).count("STATUS") > 24, "reports for longer than --stall-warning")
    run.script("end", "")
    assert "stood still" not in job.finish().err


@pytest.mark.parametrize("form", [[], ["text"]], ids=["json", "text"])
def test_the_cause_of_a_hang_is_the_rank_that_held_the_others_up(run, form):
    report = run.report(*FOUR, "--hang-timeout", 2 * SHORT_TIMEOUT, *RANK, "missing", *form, code=124).json
    assert (report["cause"]["rank"], report["finding"]["verdict"]) == (2, "missing")
    assert re.search(MISSING, report["reason"])


def test_an_nccl_that_a_report_could_crash_is_not_asked_for_one_while_it_runs(run):
    job = run.start(*FOUR, *WARN, *RANK, "missing", "text")
    await_condition(lambda: "FORMAT" in asked(run.folder), "the question for the format")
    run.outlast(SHORT_TIMEOUT)
    run.script("end", "")
    job.finish()
    assert "STATUS" not in asked(run.folder)


def test_nothing_is_asked_under_watch_off_or_on_a_port_that_another_job_shares(run):
    folders = [run.folder / name for name in ("off", "shares", "alone")]
    for folder in folders:
        folder.mkdir()
    run.start(*FOUR, *WARN, "--watch", "off", *RANK, "missing", cwd=folders[0]).ready(4)
    run.start(*FOUR, *WARN, *RANK, "missing", cwd=folders[1]).ready(4)
    alone = {"NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}"}
    run.start(*FOUR, *WARN, *RANK, "missing", cwd=folders[2], env=alone).wait_for(MISSING)
    assert [asked(folder) for folder in folders[:2]] == ["", ""]
