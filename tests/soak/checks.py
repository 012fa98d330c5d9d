"""The promises that every run must keep. No check depends on how fast the machine is, unless it is `strict`."""

import itertools
import re
import signal
from collections import defaultdict
from collections.abc import Iterator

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
from soak.scenario import LOGIN, LONG_LEASE, Action, Mode, Role

RANK_FAILED = 42
KILLED = 128 + signal.SIGKILL
TERMINATED = 128 + signal.SIGTERM
DEADLINE = 124
CANNOT_RUN = 125
# Lines of dlaunch that tell of a job that goes on, and so explain no failure.
PROGRESS_NOTE = re.compile(
    r"dlaunch: (waiting for|going on with|warning:|reached |a spare is gone|\S+ is waiting for|\S+ waits as a spare"
    r"|--preload is off|the connection to|\S+ has to wait|\S+ joined$|evicting |restarting by |taking .* back:"
    r"|.*; (calling it again|asking to join again|waiting |restart \d+ of|no restart is spent))"
)
DAEMON_VERDICT = re.compile(r"job '.*' of \S+ ended with code (\d+)")
CRASH = re.compile(r"terminate called|Segmentation fault|Aborted|Assertion .* failed|internal error|Traceback")


def check(record: Record, strict: bool = False) -> list[str]:
    """The broken promises, each with its first evidence."""
    checks = {
        "orphan": orphans(record),
        "overlap": overlaps(record),
        "second run": itertools.chain(second_runs(record), second_verdicts(record)),
        "evicted node": evicted_nodes(record),
        "hang": (f"still waiting for {overdue.awaited}" for overdue in record.all(Overdue)),
        "crash": crashes(record),
        "silent failure": silent_failures(record),
        "wrong exit code": wrong_exit_codes(record),
        "needless restart": itertools.chain(needless_restarts(record), restarts_at_failovers(record, strict)),
        "needless failure": needless_failures(record, strict),
    }
    return [f"{name}: {first}" for name, findings in checks.items() if (first := next(findings, None))]


def may_be_two_jobs(record: Record) -> bool:
    """A peer that first calls a standing daemon after the job has ended starts a new one, with the same id."""
    job = record.scenario.job
    return job.mode == Mode.DAEMON_PEERS and 2 * job.least <= len(job.hosts) and not record.all(AllJoined)


def has_succeeded(record: Record) -> bool:
    """Whether every rank of some attempt ran to its end."""
    done: defaultdict[int, set[int]] = defaultdict(set)
    for line in record.all(RankLine):
        if line.deed == Deed.DONE:
            done[line.attempt].add(line.rank)
            if len(done[line.attempt]) == line.world_size:
                return True
    return False


def orphans(record: Record) -> Iterator[str]:
    for process in record.all(LeftProcess):
        yield f"{process.description} is left on {process.host}"
    # Of agent and keeper, the survivor removes the temporary folder. On these hosts there was none.
    excused = {
        fault.host
        for fault in record.all(Fault)
        if fault.action == Action.DOWN or (fault.action == Action.KILL and fault.alone)
    }
    # An agent that was lost can outlast its launcher, and the allocation's end kills it together with its keeper.
    job = record.scenario.job
    if job.mode == Mode.SALLOC and job.lease < LONG_LEASE:
        excused.update(job.hosts)
    for file in record.all(LeftFile):
        if file.host not in excused:
            yield f"{file.name} is left on {file.host}"


def overlaps(record: Record) -> Iterator[str]:
    latest = 0
    for line in [] if may_be_two_jobs(record) else record.all(RankLine):
        if line.attempt < latest:
            yield f"after attempt {latest} began, {line}"
        latest = max(latest, line.attempt)


def second_runs(record: Record) -> Iterator[str]:
    if may_be_two_jobs(record):
        return
    started: set[tuple[int, int]] = set()
    sizes: dict[int, int] = {}
    verdict: Exit | None = None
    # For each host that has woken since the verdict, the processes that were there already.
    woken: dict[str, frozenset[int]] = {}
    for event in record.events:
        match event:
            case Exit() if event.code == 0 or (event.host == LOGIN and event.code > 0 and event.code != KILLED):
                verdict = event if not verdict or event.code == 0 else verdict
            case Repair(fault=Fault(action=Action.FREEZE, role=Role.AGENT)) if verdict:
                woken.setdefault(event.fault.host, event.pids)
            case RankLine(deed=Deed.START):
                other_size = sizes.setdefault(event.attempt, event.world_size) != event.world_size
                if other_size or (event.attempt, event.rank) in started:
                    yield f"the attempt's number is used twice: {event}"
                started.add((event.attempt, event.rank))
                # A failure reaches nodes that are out of touch only when their leases end.
                if verdict and (verdict.code == 0 or event.pid not in woken.get(event.host, {event.pid})):
                    yield f"after the job ended with code {verdict.code}, {event}"


def second_verdicts(record: Record) -> Iterator[str]:
    """A standing daemon ends a launch once, or again after a restart or a failover if that had not been saved."""
    if record.scenario.job.mode == Mode.DAEMON_PEERS and not record.all(AllJoined):
        return
    has_ended = False
    for line in record.all(Output):
        if line.text.startswith("listening on") or "info: taking the lead" in line.text:
            has_ended = False
        elif DAEMON_VERDICT.search(line.text):
            if has_ended:
                yield f"the daemon has ended the job twice: {line.text}"
            has_ended = True


def evicted_nodes(record: Record) -> Iterator[str]:
    """The daemon may have begun one attempt more than the ranks' journal shows when it agrees to an eviction."""
    latest = 0
    last_allowed: dict[str, int] = {}
    for event in record.events:
        if isinstance(event, Evicted):
            last_allowed[event.host] = latest + 1
        elif isinstance(event, RankLine):
            latest = max(latest, event.attempt)
            if event.attempt > last_allowed.get(event.host, event.attempt):
                yield f"{event.host} is back: {event}"


def crashes(record: Record) -> Iterator[str]:
    for death in record.all(DaemonDied):
        yield f"the daemon ended with code {death.code}"
    for line in record.all(Output):
        if CRASH.search(line.text):
            yield line.text


def is_our_signal(record: Record, end: Exit) -> bool:
    """Whether a signal of the soak's explains the code. TERM kills a process that has no handler yet."""
    mode = record.scenario.job.mode
    role = Role.LAUNCHER if mode.has_launcher else Role.AGENT
    # salloc and srun exit with 128 plus the signal that killed what they ran.
    signals = {Action.KILL: -signal.SIGKILL, Action.TERM: -signal.SIGTERM, Action.CRASH: -signal.SIGKILL}
    if mode.has_slurm:
        signals = {Action.KILL: KILLED, Action.TERM: TERMINATED, Action.CRASH: KILLED, Action.DOWN: KILLED}
    return any(
        signals.get(fault.action) == end.code
        and (fault.role == role or (fault.role == Role.HOST and not mode.has_launcher))
        and end.host in (fault.host, LOGIN)
        for fault in record.all(Fault)
    )


def is_slurms_failure(record: Record, end: Exit) -> bool:
    """salloc and srun have codes and words of their own for a node that was downed."""
    downed = any(fault.action == Action.DOWN for fault in record.all(Fault))
    return downed and end.code != 0 and any(re.match(r"(srun|salloc): error", line.text) for line in record.all(Output))


def silent_failures(record: Record) -> Iterator[str]:
    for end in record.all(Exit):
        if end.code == 0 or is_our_signal(record, end) or is_slurms_failure(record, end):
            continue
        lines = [line.text for line in record.all(Output) if line.host == end.host and line.text.startswith("dlaunch:")]
        # The reason comes last, but srun mixes the lines of all its tasks.
        if all(map(PROGRESS_NOTE.match, lines if record.scenario.job.mode.is_srun else lines[-1:])):
            yield f"the command on {end.host} exited {end.code} and gave no reason"


def wrong_exit_codes(record: Record) -> Iterator[str]:
    faults = {(fault.action, fault.role) for fault in record.all(Fault)}
    possible = {DEADLINE, CANNOT_RUN}
    if has_succeeded(record):
        possible.add(0)
    verdicts = [found[1] for line in record.all(Output) if (found := DAEMON_VERDICT.search(line.text))]
    if record.scenario.job.mode.has_launcher and verdicts[:1] == ["0"]:
        possible.remove(DEADLINE)  # The launcher may miss the news, but the job has not lacked nodes.
    if any(line.deed == Deed.FAIL for line in record.all(RankLine)):
        possible.add(RANK_FAILED)
    if (Action.FAIL, Role.RANK) in faults:
        possible.add(128 + signal.SIGUSR1)  # Perl drops its handlers as it exits.
    if faults & {(Action.KILL, Role.RANK), (Action.DOWN, Role.HOST)}:
        possible.add(KILLED)
    if faults & {(Action.TERM, Role.AGENT), (Action.TERM, Role.LAUNCHER), (Action.DOWN, Role.HOST)}:
        possible.add(TERMINATED)
    for end in record.all(Exit):
        if end.code not in possible and not is_our_signal(record, end) and not is_slurms_failure(record, end):
            yield f"the command on {end.host} exited {end.code}, but what happened allows only {sorted(possible)}"


def needless_restarts(record: Record) -> Iterator[str]:
    """Only a rank's own failure spends a restart. Slurm may kill the ranks of a node before their agent."""
    failures = sum(
        (fault.role == Role.RANK and fault.action != Action.FREEZE) or fault.action == Action.DOWN
        for fault in record.all(Fault)
    )
    allowed = min(failures, record.scenario.job.restarts)
    for line in record.all(RankLine):
        if line.restarts > allowed:
            yield f"{line.restarts} spent where {allowed} may be: {line}"


def restarts_at_failovers(record: Record, strict: bool) -> Iterator[str]:
    """A failover is over within the nodes' lease, and so begins no attempt. Under load it may not be."""
    job = record.scenario.job
    failures = sum(fault.role == Role.RANK for fault in record.all(Fault))
    attempts = len({line.attempt for line in record.all(RankLine)})
    if strict and job.fails_over and job.least == job.most and attempts > failures + 1:
        yield f"{attempts} attempts ran, with {failures} failed ranks"


def needless_failures(record: Record, strict: bool) -> Iterator[str]:
    """A job must succeed if its options cover its faults. Load alone can end a short lease, so that takes `strict`."""
    job = record.scenario.job
    if not record.scenario.survivable or record.all(Overdue) or (job.lease < LONG_LEASE and not strict):
        return
    if not has_succeeded(record):
        yield "no attempt ran to its end"
    lost = {fault.host for fault in record.all(Fault) if fault.role not in (Role.RANK, Role.JOB)}
    if lost and job.mode.is_srun:
        return  # srun exits with the worst code of its tasks.
    for end in record.all(Exit):
        if end.code != 0 and end.host not in lost:
            yield f"the command on {end.host} exited {end.code}"
