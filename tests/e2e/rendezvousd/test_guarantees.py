"""The promises of docs/guarantees.md that span a job's nodes, with real processes. The simulation tries more orders."""

import json
import os
import signal

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish, ranks_of
from support.peers import LISTEN
from support.processes import SHORT_TIMEOUT, agent_of, await_condition, await_exit, parent_of
from support.site import Site
from support.small_disk import SmallDisk

QUICK = ("--heartbeat-timeout", SHORT_TIMEOUT)


def test_an_agent_that_wakes_late_does_not_run_the_job_again(run):
    site = Site(run)
    lease = ["--heartbeat-timeout", 2 * SHORT_TIMEOUT]
    job = run.start(*site.flags(), "--launcher", "local", "--nnodes", 1, "--spares", 1, *lease, *ATTEMPTS)
    first = await_round([job], 1)
    frozen = agent_of(first[0].pid)
    os.kill(frozen, signal.SIGSTOP)
    second = await_round([job], 1, first)
    # The agent that could tell the launcher of the job's end learns of it only after the other has woken.
    witness = agent_of(second[0].pid)
    site.daemon.signal(signal.SIGSTOP)
    let_finish(second)
    await_exit(second[0].pid)
    os.kill(frozen, signal.SIGCONT)
    job.wait_for("is waiting for")
    site.daemon.signal(signal.SIGCONT)
    job.finish()
    await_exit(witness, frozen)
    assert ranks_of(job) == first + second and [entry["state"] for entry in site.jobs()] == ["exited 0"]


def test_a_peer_that_comes_after_the_end_runs_nothing_but_a_later_one_starts_a_new_job(run):
    site = Site(run)
    command = [*site.flags(), "--rdzv-id", "job", "--nnodes", 1, "echo", "ran"]
    site.daemon.signal(signal.SIGSTOP)
    late = run.start(*command)
    late.wait_for("is waiting for")
    late.signal(signal.SIGSTOP)
    site.daemon.signal(signal.SIGCONT)
    assert run.run(*command).out == "ran\n"
    site.kill()
    site.start()
    late.signal(signal.SIGCONT)
    assert late.finish().out == "" and "came after the job had succeeded, and ran nothing" in late.err
    assert run.run(*command).out == "ran\n" and len(site.jobs()) == 2


def test_a_peer_that_wakes_after_its_id_was_used_again_exits_with_its_own_jobs_code(run):
    flags = [*Site(run).flags(), "--rdzv-id", "job", *QUICK]
    peers = [run.start(*flags, "--nnodes", "1:2", *ATTEMPTS) for _ in range(2)]
    before = await_round(peers, 2)
    peers[1].signal(signal.SIGSTOP)
    let_finish(await_round(peers, 1, before))
    peers[0].finish()
    run.run(*flags, "--nnodes", 1, "false", code=1)
    peers[1].signal(signal.SIGCONT)
    peers[1].finish()


def test_a_gathering_that_loses_its_only_peer_is_not_recorded_as_a_job_of_its_own(run):
    site = Site(run)
    command = [*site.flags(), "--rdzv-id", "job", "--nnodes", 2, "true"]
    first = run.start(*command)
    first.wait_for("1 of 2")
    first.signal(signal.SIGKILL)
    await_condition(lambda: "no node has joined" in site.jobs()[0]["state"], "the daemon to miss its peer")
    for peer in [run.start(*command) for _ in range(2)]:
        peer.finish()
    assert [entry["state"] for entry in site.jobs()] == ["exited 0"]


def test_two_launches_with_one_id_do_not_mix(run):
    command = [*Site(run).flags(), "--rdzv-id", "job", "--launcher", "local", "--nnodes", 2, *ATTEMPTS]
    first = run.start(*command)
    ranks = await_round([first], 2)
    assert "give each job its own --rdzv-id" in run.run(*command, code=2).err
    let_finish(ranks)
    first.finish()


def test_a_node_that_loses_its_keeper_during_an_outage_leaves_and_spends_no_restart(run):
    site = Site(run)
    flags = [*site.flags(), "--rdzv-id", "job", "--nnodes", "1:2", "--max-restarts", 3, *QUICK, *ATTEMPTS]
    peers = [run.start(*flags) for _ in range(2)]
    before = await_round(peers, 2)
    keeperless, healthy = sorted(peers, key=lambda peer: peer.pid != agent_of(before[1].pid))
    site.daemon.signal(signal.SIGSTOP)
    os.kill(parent_of(before[1].pid), signal.SIGKILL)
    healthy.wait_for("is out of the job")
    site.daemon.signal(signal.SIGCONT)
    assert "the keeper of the ranks on" in keeperless.finish(125).err
    after = await_round([healthy], 1, before)
    let_finish(after)
    assert healthy.finish() and after[0].restarts == 0


@pytest.mark.parametrize(("nodes", "code"), [(1, 0), (2, 125)])
def test_a_job_ends_and_names_the_cause_though_the_daemons_disk_stays_full(run, nodes, code):
    disk = SmallDisk(run)
    daemon = disk.daemon
    timeouts = [*QUICK, "--join-timeout", 2 * SHORT_TIMEOUT]
    job = run.start("--daemon", daemon.address, "--launcher", "local", "--nnodes", nodes, *timeouts, *ATTEMPTS)
    ranks = await_round([job], nodes)
    disk.fill()
    let_finish(ranks)
    assert "disk is full" in job.finish(code).err and "calling it again" not in job.err


def test_a_one_node_job_that_ended_during_an_outage_is_not_recorded_as_lost(run):
    site = Site(run)
    flags = [*site.flags(), "--rdzv-id", "job", "--nnodes", 1, *QUICK]
    job = run.start(*flags, *ATTEMPTS)
    ranks = await_round([job], 1)
    site.kill()
    let_finish(ranks)
    job.finish()
    site.start()
    assert run.run(*flags, "echo", "ran").out == "ran\n"
    assert sorted(entry["state"] for entry in site.jobs()) == ["exited 0", "outcome unknown"]


def test_a_stop_accuses_no_spare(run):
    job = run.start("--launcher", "local", "--nnodes", 2, "--spares", 1, *LISTEN, "USR1=0")
    job.wait_for("waits as a spare")
    ranks = job.ready(2)
    job.signal(signal.SIGTERM)
    job.wait_for("waiting for the ranks on")
    for pid in ranks.values():
        os.kill(pid, signal.SIGUSR1)
    assert "stopped by SIGTERM" in job.finish(143).err and "gone" not in job.err and "lost" not in job.err


def test_a_stop_between_attempts_still_tells_of_the_failure(run):
    job = run.start("--max-restarts", 99, "--report", "report.json", "sh", "-c", "echo boom >&2; exit 7")
    job.wait_for("in 4 s, since it keeps failing at once")
    job.signal(signal.SIGTERM)
    last_lines = job.finish(143).err.rpartition("stopped by SIGTERM")[2]
    assert "failed with exit code 7" in last_lines
    assert json.loads((run.folder / "report.json").read_text())["cause"]["exit_code"] == 7


def test_what_jobs_keep_of_their_agents_counts_against_a_limit(run):
    site = Site(run, limits={"job_bytes": 100_000})
    flags = [*site.flags(), "--role", "r" * 60_000]
    for _ in range(3):
        run.run(*flags, "true")
    assert len(site.jobs()) == 1

    jobs = []
    for _ in range(2):
        jobs.append(run.start(*flags, *ATTEMPTS))
        await_round(jobs[-1:], 1)
    assert "your jobs are at the limit of 100000 bytes (job_bytes)" in run.run(*flags, "true", code=125).err
    for job in jobs:
        let_finish(ranks_of(job))
        job.finish()
    run.run(*flags, "true")
