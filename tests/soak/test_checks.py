"""Each check of the soak fires on a made-up record, and only where a promise is broken."""

from dataclasses import replace

import pytest

from soak.checks import check
from soak.record import (
    AllJoined,
    DaemonDied,
    Deed,
    Evicted,
    Exit,
    Fault,
    LeftFile,
    LeftProcess,
    Output,
    Overdue,
    RankLine,
    Record,
    Repair,
)
from soak.scenario import LONG_LEASE, Action, Job, Mode, Role, Scenario

JOB = Job(Mode.SSH, ("node01", "node02"), least=1, most=2, ranks_per_node=1, restarts=1, lease=2, join_timeout=6)
LOSS = Output("login", "dlaunch: lost node 0, node01 (pid 7): no heartbeat for 2 s")
FREEZE = Fault(Action.FREEZE, Role.AGENT, "node01", 7)


def rank(deed, attempt=0, number=0, size=1, pid=100):
    return RankLine(Deed(deed), attempt, number, size, f"node0{number + 1}", pid)


SUCCESS = [rank("start"), rank("done"), Exit("login", 0)]


def broken(*events, survivable=False, strict=False, **job):
    record = Record(Scenario(0, replace(JOB, **job), (), survivable), list(events))
    return [finding.partition(":")[0] for finding in check(record, strict)]


def test_a_job_that_restarts_and_succeeds_passes():
    assert broken(rank("start"), rank("fail"), rank("start", 1), rank("done", 1), Exit("login", 0)) == []


def test_a_process_or_a_file_that_is_left_is_an_orphan():
    assert broken(*SUCCESS, LeftProcess("node01", "rank.pl")) == ["orphan"]
    assert broken(*SUCCESS, LeftFile("node01", "dlaunch-abcdef")) == ["orphan"]


def test_a_file_is_excused_only_where_nobody_was_left_to_remove_it():
    kill = Fault(Action.KILL, Role.AGENT, "node01", 7, alone=True)
    assert broken(kill, *SUCCESS, LeftFile("node01", "dlaunch-abcdef")) == []
    assert broken(kill, *SUCCESS, LeftFile("node02", "dlaunch-abcdef")) == ["orphan"]
    assert broken(kill, *SUCCESS, LeftProcess("node01", "rank.pl")) == ["orphan"]
    assert broken(replace(kill, alone=False), *SUCCESS, LeftFile("node01", "dlaunch-abcdef")) == ["orphan"]


@pytest.mark.parametrize("late", [rank("write"), rank("stop"), rank("start", number=1)])
def test_any_sign_of_an_earlier_attempt_is_an_overlap(late):
    assert broken(rank("start"), rank("start", 1), late) == ["overlap"]


def test_an_attempt_that_starts_twice_is_a_second_run():
    assert broken(rank("start"), rank("start")) == ["second run"]
    assert broken(rank("start"), rank("start", number=1, size=2)) == ["second run"]


def test_a_rank_that_starts_after_success_is_a_second_run():
    assert broken(*SUCCESS, rank("start", 1)) == ["second run"]


def test_after_a_failure_an_agent_that_wakes_may_not_start_ranks():
    ended = [FREEZE, LOSS, Exit("login", 125)]
    assert broken(*ended, Repair(FREEZE), rank("start", pid=100)) == ["second run"]
    assert broken(*ended, Repair(FREEZE, frozenset({100})), rank("start", pid=100)) == []
    assert broken(FREEZE, Repair(FREEZE), rank("start"), LOSS, Exit("login", 125)) == []


def test_only_a_peer_that_never_joined_may_start_a_new_job():
    twice = [rank("start"), rank("done"), Exit("node01", 0), rank("start")]
    assert broken(*twice, mode=Mode.DAEMON_PEERS) == []
    assert broken(AllJoined(), *twice, mode=Mode.DAEMON_PEERS) == ["second run"]
    assert broken(*twice, mode=Mode.DAEMON_PEERS, least=2) == ["second run"]


def test_a_standing_daemon_ends_a_launch_once_and_its_verdict_holds():
    verdict = Output("node04", "rendezvousd info: job 'ab' of researcher ended with code 0")
    restart = Output("node04", "listening on 0.0.0.0:29400")
    assert broken(verdict, verdict, *SUCCESS, mode=Mode.DAEMON_SSH) == ["second run"]
    assert broken(verdict, restart, verdict, *SUCCESS, mode=Mode.DAEMON_SSH) == []
    assert broken(verdict, LOSS, Exit("login", 124), mode=Mode.DAEMON_SSH) == ["wrong exit code"]


def test_a_missed_deadline_is_a_hang():
    assert broken(rank("start"), Overdue("the job's end")) == ["hang"]


def test_a_dead_daemon_or_an_internal_error_is_a_crash():
    assert broken(DaemonDied(-11), *SUCCESS) == ["crash"]
    assert broken(Output("login", "dlaunch: internal error: the event x came in the state y"), *SUCCESS) == ["crash"]


def test_a_failure_needs_a_reason_from_the_command_that_failed():
    assert broken(LOSS, Exit("login", 125)) == []
    assert broken(Exit("login", 125)) == ["silent failure"]
    assert broken(Output("login", "dlaunch: node02 waits as a spare"), Exit("login", 125)) == ["silent failure"]
    assert broken(LOSS, Exit("node01", 125)) == ["silent failure"]


def test_a_loss_that_the_job_survived_is_no_reason_for_its_failure():
    survived = [LOSS, Output("login", "dlaunch: going on with 1 node in place of 2")]
    assert broken(*survived, Exit("login", 125)) == ["silent failure"]
    assert broken(*survived, LOSS, Exit("login", 125)) == []
    assert broken(*survived, Exit("login", 125), mode=Mode.SRUN) == []  # The lost node's own task has failed.


def test_a_command_that_was_killed_needs_no_reason():
    assert broken(Fault(Action.KILL, Role.LAUNCHER, "login"), Exit("login", -9)) == []
    kill = Fault(Action.KILL, Role.AGENT, "node01")
    assert broken(kill, Exit("node01", -9), mode=Mode.PEERS) == []
    assert broken(kill, Exit("node02", -9), mode=Mode.PEERS) == ["silent failure", "wrong exit code"]


def test_exit_0_needs_every_rank_of_one_attempt():
    halves = [rank("done", 0, 0, size=2), rank("done", 1, 1, size=2)]
    assert broken(*halves, Exit("login", 0)) == ["wrong exit code"]
    assert broken(*halves, rank("done", 1, 0, size=2), Exit("login", 0)) == []


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (42, rank("fail")),
        (137, Fault(Action.KILL, Role.RANK, "node01")),
        (143, Fault(Action.TERM, Role.LAUNCHER, "login")),
    ],
)
def test_a_code_needs_its_cause(code, cause):
    assert broken(LOSS, Exit("login", code)) == ["wrong exit code"]
    assert broken(cause, LOSS, Exit("login", code)) == []


def test_only_a_failed_rank_spends_a_restart_and_only_within_the_budget():
    kill = Fault(Action.KILL, Role.RANK, "node01")
    once, twice = (replace(rank("start", count), restarts=count) for count in (1, 2))
    assert broken(kill, once) == []
    assert broken(replace(kill, role=Role.KEEPER), once) == ["needless restart"]
    assert broken(kill, once, kill, twice) == ["needless restart"]


def test_success_is_demanded_only_where_load_cannot_end_a_lease():
    failure = [FREEZE, LOSS, Exit("login", 125)]
    assert broken(*failure, survivable=True, lease=LONG_LEASE) == ["needless failure"]
    assert broken(*failure, survivable=True, strict=True) == ["needless failure"]
    assert broken(*failure, survivable=True) == []
    assert broken(*failure, lease=LONG_LEASE, strict=True) == []


def test_a_node_that_was_lost_need_not_hear_of_the_success():
    events = [FREEZE, rank("start"), rank("done"), replace(LOSS, host="node01"), replace(LOSS, host="node02")]
    options = {"survivable": True, "strict": True, "mode": Mode.PEERS}
    assert broken(*events, Exit("node01", 125), **options) == []
    assert broken(*events, Exit("node02", 125), **options) == ["needless failure"]


def test_an_evicted_node_gets_no_ranks_after_the_attempt_that_may_be_under_way():
    before = [rank("start"), Evicted("node01"), rank("start", 1)]
    assert broken(*before, rank("start", 2, number=1)) == []
    assert broken(*before, rank("start", 2)) == ["evicted node"]
