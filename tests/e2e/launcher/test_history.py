"""The history in --report, in dlaunchctl history and in the daemon's metrics."""

import json
import os
import re
import signal
import subprocess
import urllib.request

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish
from support.detached import Detached, new_id
from support.peers import require
from support.processes import PATIENCE, PROGRAMS, SHORT_TIMEOUT, agent_of, await_condition, free_port
from support.site import Site

FIELDS = ("stragglers", "history", "goodput", "history_totals")
TWO_NODES = ("--nnodes", 2, "--launcher", "local")
FAILS_TWICE = ("--max-restarts", 2, "sh", "-c", "[ $DLAUNCH_ATTEMPT = 2 ] || exit 3")
HELD_UP = (*TWO_NODES, "--nproc-per-node", 2, "--preload", "torch", PROGRAMS / "held_up.py")


def history(run, *words):
    return json.loads(run.ctl("history", "--json", *words).out)


def read_report(run, name="report.json"):
    return json.loads((run.folder / name).read_text())


def codes(document):
    return [attempt["exit_code"] for attempt in document["history"]]


def only_history(document):
    return {name: document[name] for name in FIELDS}


def assert_adds_up(document):
    """The attempts and the waits after them fill the job's time, and no part is counted twice."""
    totals, end = document["history_totals"], 0
    for attempt in document["history"]:
        waiting = attempt["lost"]["waiting_ms"]
        assert attempt["start_ms"] == end
        assert sum(attempt["lost"].values()) == attempt["lost_ms"] <= attempt["duration_ms"] + waiting
        end += attempt["duration_ms"] + waiting
    assert totals["duration_ms"] == end
    assert totals["lost_ms"] == sum(attempt["lost_ms"] for attempt in document["history"])
    assert document["goodput"] == pytest.approx(1 - totals["lost_ms"] / max(end, 1), abs=1e-6)


def metrics(site):
    (address,) = site.daemon.wait_for("^metrics on (.*)\n")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics", timeout=PATIENCE) as response:
        page = response.read().decode()
    require("promtool")
    subprocess.run(["promtool", "check", "metrics"], input=page.encode(), check=True)
    lines = re.findall(r'^rendezvousd_(\w+)\{user=""(?:,\w+="(\w+)")?\} (.*)$', page, re.MULTILINE)
    return {f"{name} {label}".strip(): float(value) for name, label, value in lines}


def test_a_healthy_job_has_one_attempt_and_loses_nothing(run):
    report = run.report("true", code=0).json
    assert (report["stragglers"], codes(report), report["goodput"]) == ([], [0], 1)
    assert report["history"][0]["cause"] is None and report["history"][0]["stalls"] == []
    assert_adds_up(report)


@pytest.mark.parametrize("flags", [(), TWO_NODES], ids=["alone", "launcher"])
def test_a_job_that_never_ran_has_no_attempt_and_no_goodput(run, flags):
    report = run.report(*flags, "no-such-program", code=127).json
    assert (report["stragglers"], report["history"], report["goodput"]) == ([], [], 0)
    assert "no rank has been started" in run.ctl("history", run.script("r.json", json.dumps(report))).out


@pytest.mark.parametrize("way", ["alone", "launcher", "peers", "daemon"])
def test_the_history_is_the_same_during_a_job_and_in_its_report(run, way):
    name = new_id()
    rest = ["--rdzv-id", name, "--max-restarts", 1, *ATTEMPTS]
    daemon = ["--daemon", run.daemon().address] if way == "daemon" else []
    if way == "peers":
        port = free_port()
        jobs = [run.peers(2, "--report", f"{n}.json", *rest, port=port, ranks=[n])[0] for n in range(2)]
    else:
        jobs = [
            run.start(*(["--nproc-per-node", 2] if way == "alone" else TWO_NODES), *daemon, "--report", "0.json", *rest)
        ]
    first = await_round(jobs, 2)
    os.kill(first[1].pid, signal.SIGALRM)
    second = await_round(jobs, 2, first)

    for where in ([], daemon) if daemon else ([],):
        during = history(run, name, *where)
        assert (during["state"], during["exit_code"], codes(during)) == ("running", None, [3, None])
        assert_adds_up(during)
    failed = during["history"][0]
    assert failed["cause"] == {"rank": 1, "host": first[1].host, "exception": None} and failed["world_size"] == 2
    text = run.ctl("history", name).out
    assert re.search(r"^0 .* exit 3 +rank 1 on .* failed with exit code 3\n1 .* running +-\n", text, re.MULTILINE)

    let_finish(second)
    for job in jobs:
        job.finish()
    report = read_report(run, "0.json")
    assert codes(report) == [3, 0] and report["history"][0] == failed
    assert_adds_up(report)
    for number in range(len(jobs)):
        assert only_history(history(run, f"{number}.json")) == only_history(report)
    if daemon:
        assert only_history(history(run, name, *daemon)) == only_history(report)


def test_a_lost_node_is_the_cause(run):
    job = run.start(*TWO_NODES, "--report", "report.json", *ATTEMPTS)
    ranks = await_round([job], 2)
    os.kill(agent_of(ranks[1].pid), signal.SIGKILL)
    job.finish(125)
    report = read_report(run)
    assert codes(report) == [125] and re.match("lost node 1|.* lost ", report["history"][0]["reason"])
    assert_adds_up(report)


def test_a_launcher_that_loses_a_node_asks_the_standing_daemon(run):
    daemon = ["--daemon", run.daemon().address]
    lingers = ["sh", "-c", "trap '' TERM; echo ready $RANK $$; until [ -e go ]; do sleep 0.1; done"]
    job = run.start(
        *TWO_NODES, *daemon, "--rdzv-id", "job", "--shutdown-timeout", PATIENCE, "--report", "report.json", *lingers
    )
    os.kill(agent_of(job.ready(2)[1]), signal.SIGKILL)
    job.wait_for("waiting for the ranks on")
    history(run, job.pid)  # This answer takes the same way, and comes later.
    run.script("go", "")
    job.finish(125)
    assert codes(read_report(run)) == [125]
    assert_adds_up(read_report(run))


def test_without_its_daemon_a_peer_reports_its_last_attempt_and_no_goodput(run):
    peers = run.peers(2, "--report", "report.json", *ATTEMPTS)
    await_round(peers, 2)
    peers[0].signal(signal.SIGKILL)
    peers[1].finish(125)
    report = read_report(run)
    assert (codes(report), report["goodput"], report["history"][0]["duration_ms"]) == ([125], None, None)
    assert "goodput unknown" in run.ctl("history", "report.json").out
    run.ctl("history", "report.json", "--html", "page.html")
    assert "No times or earlier attempts are known" in (run.folder / "page.html").read_text()


def test_the_silence_before_a_hang_timeout_is_lost(run):
    report = run.report("--hang-timeout", 0.5, "/bin/sleep", 600, env={"PATH": run.scratch}, code=124).json
    assert codes(report) == [124] and report["history"][0]["lost"]["stalled_ms"] >= 499
    assert_adds_up(report)


def test_a_detached_job_keeps_its_history_in_its_log(run):
    chatty = "head -c 300000 /dev/zero; [ $DLAUNCH_ATTEMPT = 1 ] || exit 3"
    job = Detached(run, "--report", "report.json", "--max-restarts", 1, "sh", "-c", chatty)
    job.follow().finish()
    await_condition(lambda: history(run, job.id)["state"] == "exited 0", "the job's end")
    after = history(run, job.id)
    assert codes(after) == [3, 0] and only_history(after) == only_history(read_report(run))


def test_a_standing_daemon_keeps_histories_through_its_restart_and_counts_them(run):
    site = Site(run, metrics_listen="127.0.0.1:0")
    ended = run.report(*site.flags(), "--rdzv-id", "ended", *FAILS_TWICE, code=0).json
    job = run.start(*site.flags(), "--rdzv-id", "live", "--heartbeat-timeout", "10m", "--max-restarts", 2, *ATTEMPTS)
    first = await_round([job], 1)
    os.kill(first[0].pid, signal.SIGALRM)
    second = await_round([job], 1, first)
    before = history(run, "live", *site.flags())
    figures = metrics(site)
    assert (figures["attempts_total"], figures["restarts_total"], figures["stalled_jobs"]) == (5, 3, 0)
    waited = sum(each["history_totals"]["lost"]["waiting_ms"] for each in (ended, before))
    assert figures["lost_seconds_total waiting"] == pytest.approx(waited / 1000)
    assert before["goodput"] - 1e-6 <= figures["goodput_ratio"] <= 1

    site.kill()
    site.start()
    job.wait_for("reached the job's daemon")
    assert only_history(history(run, "ended", *site.flags())) == only_history(ended) and codes(ended) == [3, 3, 0]
    assert (metrics(site)["attempts_total"], metrics(site)["job_seconds_total"]) == (0, 0)
    os.kill(second[0].pid, signal.SIGALRM)
    let_finish(await_round([job], 1, second))
    job.finish()
    after = history(run, "live", *site.flags())
    assert codes(after) == [3, 3, 0] and after["history"][0] == before["history"][0]
    assert after["history"][1]["duration_ms"] >= before["history"][1]["duration_ms"]
    assert_adds_up(after)
    figures = metrics(site)
    assert (figures["attempts_total"], figures["restarts_total"]) == (1, 1) and "goodput_ratio" not in figures


def test_a_stall_is_lost_time_until_it_passes(run, new_torch):
    site, name = Site(run, metrics_listen="127.0.0.1:0"), new_id()
    job = run.start(
        *site.flags(), "--rdzv-id", name, "--report", "report.json", "--stall-warning", SHORT_TIMEOUT, *HELD_UP, "stuck"
    )
    job.wait_for("collectives have stood still")
    (attempt,) = history(run, name)["history"]
    (stall,) = attempt["stalls"]
    assert (stall["verdict"], stall["ranks"], stall["passed"]) == ("missing", [2], False)
    assert attempt["lost"]["stalled_ms"] == stall["duration_ms"] >= SHORT_TIMEOUT * 1000 - 2
    assert re.search("missing +goes on +rank 2 .* read_batch", run.ctl("history", name).out)
    figures = metrics(site)
    assert (figures["stalled_jobs"], figures["stalls_total missing"], figures["stalls_total astray"]) == (1, 1, 0)
    run.script("go", "")
    job.finish()
    report = read_report(run)
    (stall,) = report["history"][0]["stalls"]
    assert stall["passed"] and report["history_totals"]["paused_ms"] == stall["duration_ms"]
    assert (report["goodput"], report["stragglers"]) == (1, [])
    assert only_history(history(run, "report.json")) == only_history(report)


def test_the_wait_before_a_collectives_timeout_is_lost(run, new_torch):
    report = run.report(*HELD_UP, "stuck", SHORT_TIMEOUT, code=1).json
    (attempt,) = report["history"]
    assert attempt["cause"]["rank"] == 2 and [(each["verdict"], each["passed"]) for each in attempt["stalls"]] == [
        ("missing", False)
    ]
    assert attempt["lost_ms"] >= SHORT_TIMEOUT * 1000 - 2
    assert_adds_up(report)


def test_a_slow_rank_is_a_straggler_and_its_delay_is_lost(run, new_torch):
    job = run.start("--report", "report.json", *HELD_UP, "slow")
    job.wait_for("is slow")
    run.script("go", "")
    job.finish()
    report = read_report(run)
    (slow,) = report["stragglers"]
    assert (slow["rank"], slow["host"], slow["attempt"], slow["recovered"]) == (2, os.uname().nodename, 0, False)
    assert slow["steps"] >= 10 and 0 < slow["delay_ms"] <= slow["step_ms"]
    assert 0 < report["history_totals"]["lost"]["slow_ms"] <= slow["duration_ms"] + slow["step_ms"]
    assert_adds_up(report)
    assert only_history(history(run, "report.json")) == only_history(report)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not as --report writes it"),
        ("[" * 1_000_000 + "]" * 1_000_000, "is not as --report writes it"),
        ('{"exit_code": 0, "history": 7}', "is not as --report writes it"),
        ('{"exit_code": 0, "version": 1}', "an older dlaunch, which kept no history"),
        (" " * (5 << 20), "more than 4 MiB"),
    ],
    ids=["empty", "deep", "mistyped", "older", "huge"],
)
def test_a_file_that_is_no_report_is_refused(run, text, complaint):
    assert complaint in run.ctl("history", run.script("file.json", text), code=2).err


def test_mistakes_get_advice_and_cost_no_file(run):
    assert "only in the file of its --report" in run.ctl("history", new_id(), code=1).err
    name = new_id()
    run.run("--report", name, "true")
    text = (run.folder / name).read_text()
    assert run.ctl("history", name).out.startswith("job")
    assert "would overwrite the report" in run.ctl("history", name, "--html", f"./{name}", code=2).err
    assert "cannot write --html" in run.ctl("history", name, "--html", "absent/page.html", code=2).err
    run.ctl("history", name, "--html", "page.html", "--json", code=2)
    assert (run.folder / name).read_text() == text and not (run.folder / "page.html").exists()
