"""A bad node gives way."""

import json
import os
import signal

import pytest

from support.attempts import ATTEMPTS, await_round, let_finish
from support.peers import stand_in_gpus
from support.processes import agent_of, await_condition, free_port

# The first round waits for every node, however busy the machine is.
ALL_LOCAL = ("--launcher", "local", "--rdzv-conf", "last_call_timeout=600")
WITH_A_SPARE = (*ALL_LOCAL, "--nnodes", 2, "--spares", 1)


def agents(ranks):
    return [agent_of(rank.pid) for rank in ranks]


def on_the_first_node_1(script):
    """A program that runs the script wherever node 1 was at first, which it knows by its keeper."""
    return ["sh", "-c", f'[ "$NODE_RANK$DLAUNCH_ATTEMPT" = 10 ] && touch $PPID; [ -e $PPID ] || exit 0; {script}']


@pytest.mark.parametrize("standing", [False, True], ids=["embedded", "standing"])
def test_a_node_that_keeps_failing_gives_way_to_a_spare(run, standing):
    daemon = ["--daemon", run.daemon().address] if standing else []
    job = run.report(*WITH_A_SPARE, *daemon, "--max-restarts", 5, *on_the_first_node_1("exit 7"), code=0)
    (evicted,) = job.json["evicted"]
    assert (job.json["restarts"], evicted["host"], evicted["cause"]) == (2, os.uname().nodename, "failures")
    assert [line.split(" on ")[0] for line in evicted["evidence"]] == ["attempt 0: rank 1", "attempt 1: rank 1"]
    assert "it was the cause of 2 failed attempts" in job.err.splitlines()[-2]
    assert evicted["evidence"][-1] in job.err.splitlines()[-1] and "warning" not in job.err


def test_a_fatal_gpu_error_needs_no_restart(run):
    stand_in = "echo 'CUDA error: uncorrectable ECC error encountered' >&2; exit 1"
    job = run.report(*WITH_A_SPARE, *on_the_first_node_1(stand_in), code=0)
    (evicted,) = job.json["evicted"]
    assert (job.json["restarts"], evicted["cause"]) == (0, "gpu_error") and "ECC" in evicted["evidence"][0]


@pytest.mark.parametrize(("end", "flags"), [("exit 1", []), ("exec sleep 600", ["--hang-timeout", 5])])
def test_a_gpu_that_nvml_finds_lost_evicts_its_node_whatever_the_ranks_say(run, end, flags):
    script = f"[ $DLAUNCH_ATTEMPT$RANK = 01 ] || exit 0; echo ok lost ok >later; {end}"
    gpus = stand_in_gpus("ok ok ok", STAND_IN_LATER=run.folder / "later")
    job = run.report(*WITH_A_SPARE, *flags, "sh", "-c", script, env=gpus, code=0)
    (evicted,) = job.json["evicted"]
    assert (job.json["restarts"], evicted["cause"]) == (0, "gpu_error")
    assert evicted["evidence"] == ["attempt 0: GPU 1 (0000:2b:00.0) is lost: it has fallen off the bus"]


def test_an_nvml_that_hangs_after_a_failure_evicts_nobody(run):
    script = "[ $DLAUNCH_ATTEMPT$RANK = 01 ] || exit 0; echo hang >later; exit 1"
    gpus = stand_in_gpus("ok ok ok", STAND_IN_LATER=run.folder / "later")
    job = run.report(*WITH_A_SPARE, "--max-restarts", 1, "sh", "-c", script, env=gpus, code=0)
    assert (job.json["restarts"], job.json["evicted"]) == (1, [])


def test_a_rank_that_holds_the_others_up_counts_against_its_node(run):
    flags = [*ALL_LOCAL, "--nnodes", "1:2", "--max-restarts", 1, "--max-node-failures", 1, "--shutdown-timeout", 1]
    script = "[ $WORLD_SIZE = 1 ] && exit 0; [ $RANK = 0 ] && kill -STOP $$; exec sleep 600"
    (evicted,) = run.report(*flags, "--hang-timeout", 5, "sh", "-c", script, code=0).json["evicted"]
    assert "rank 0" in evicted["evidence"][0]


def test_a_bug_that_follows_its_rank_uses_up_the_restarts_as_ever(run):
    job = run.report(*WITH_A_SPARE, "--max-restarts", 5, "sh", "-c", "exit $RANK", code=1)
    assert (job.json["attempts"], job.json["evicted"]) == (6, [])
    assert job.err.count("evicting") == job.err.count("so it is the program's") == 1


def test_an_evicted_peer_goes_on_serving_the_daemon_that_it_embeds(run):
    flags = ["--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--nnodes", "1:2", "--rdzv-conf", "last_call_timeout=0.3"]
    flags += ["--max-restarts", 3, "--max-node-failures", 1]
    peers = [run.start(*flags, *ATTEMPTS)]
    ranks = await_round(peers, 1)
    peers.append(run.start(*flags, *ATTEMPTS))
    ranks = await_round(peers, 2, ranks)
    os.kill(ranks[0].pid, signal.SIGALRM)
    ranks = await_round(peers, 1, ranks)
    assert agents(ranks) == [peers[1].pid]
    status = json.loads(run.ctl("status", peers[0].pid, "--json").out)
    assert (status["spares"], status["evicted"]) == ([], [os.uname().nodename])
    let_finish(ranks)
    assert all("dlaunch: evicted " in peer.finish().err for peer in peers)


def test_a_job_that_is_stopped_still_names_its_evicted_nodes(run):
    flags = ["--max-restarts", 1, "--max-node-failures", 1, "--report", "report.json"]
    job = run.start(*WITH_A_SPARE, *flags, *ATTEMPTS)
    ranks = await_round([job], 2)
    os.kill(ranks[0].pid, signal.SIGALRM)
    await_round([job], 2, ranks)
    job.signal(signal.SIGTERM)
    assert "evicted " in job.finish(143).err
    assert len(json.loads((run.folder / "report.json").read_text())["evicted"]) == 1


@pytest.mark.parametrize("asked", ["launcher", "launcher of a daemon's job", "daemon"])
def test_evicting_and_restarting_by_hand_spend_no_restart(run, asked):
    daemon = [] if asked == "launcher" else ["--daemon", run.daemon().address]
    job = run.start(*WITH_A_SPARE, *daemon, "--rdzv-id", "job", "--report", "report.json", *ATTEMPTS)
    target = ["job", *daemon] if asked == "daemon" else [job.pid]
    ranks = await_round([job], 2)
    before = agents(ranks)
    assert run.ctl("restart", *target).out == "job 'job' is restarting its ranks\n"
    ranks = await_round([job], 2, ranks)
    assert agents(ranks) == before

    await_condition(lambda: "spares: " in run.ctl("status", *target).out, "the spare")
    assert "it has no node 'absent'" in run.ctl("evict", "absent", *target, code=1).err
    assert "name one by its node rank" in run.ctl("evict", os.uname().nodename, *target, code=1).err
    assert "is evicting" in run.ctl("evict", 0, *target).out
    ranks = await_round([job], 2, ranks)
    assert agents(ranks)[0] not in before and agents(ranks)[1] == before[1]
    assert "no spare can take the place" in run.ctl("evict", 0, *target, code=1).err

    let_finish(ranks)
    assert "restarting by `dlaunchctl restart` on" in job.finish().err
    report = json.loads((run.folder / "report.json").read_text())
    assert (report["restarts"], [node["cause"] for node in report["evicted"]]) == (0, ["by_hand"])


def test_a_job_of_one_node_can_be_restarted_but_not_evicted(run):
    job = run.start("--nproc-per-node", 2, *ATTEMPTS)
    ranks = await_round([job], 2)
    assert "no spare can take the place" in run.ctl("evict", os.uname().nodename, job.pid, code=1).err
    run.ctl("restart", job.pid)
    let_finish(await_round([job], 2, ranks))
    job.finish()


def test_a_job_that_has_not_begun_is_not_restarted(run):
    (peer,) = run.peers(2, *ATTEMPTS, ranks=[0])
    peer.wait_for("1 of 2")
    assert "it has not begun" in run.ctl("restart", peer.pid, code=1).err
