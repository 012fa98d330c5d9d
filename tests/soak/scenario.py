"""What one run does: a job, and the steps that disturb it. All of it follows from a seed."""

import enum
import math
import random
from dataclasses import dataclass, replace

LOGIN = "login"
NODES = ("node01", "node02", "node03", "node04")
DAEMON_HOST = NODES[-1]
# Nothing healthy is silent for this many seconds, even on a busy machine.
LONG_LEASE = 15
ETCD_LEASE = 3


class Mode(enum.StrEnum):
    SSH = "ssh"
    SALLOC = "salloc"
    SRUN = "srun"
    SRUN_RANKS = "srun-ranks"
    PEERS = "peers"
    DAEMON_SSH = "daemon-ssh"
    DAEMON_PEERS = "daemon-peers"

    @property
    def has_launcher(self) -> bool:
        return self in (Mode.SSH, Mode.SALLOC, Mode.DAEMON_SSH)

    @property
    def has_daemon(self) -> bool:
        return self in (Mode.DAEMON_SSH, Mode.DAEMON_PEERS)

    @property
    def is_srun(self) -> bool:
        return self in (Mode.SRUN, Mode.SRUN_RANKS)

    @property
    def has_slurm(self) -> bool:
        return self in (Mode.SALLOC, Mode.SRUN, Mode.SRUN_RANKS)


class Role(enum.StrEnum):
    RANK = "rank"
    TEMPLATE = "template"
    KEEPER = "keeper"
    AGENT = "agent"
    SSH = "ssh"
    LAUNCHER = "launcher"
    DAEMON = "daemon"
    HOST = "host"
    JOB = "job"  # Every process but a standing daemon.


class Action(enum.StrEnum):
    KILL = "kill"
    TERM = "term"
    FREEZE = "freeze"
    CUT = "cut"  # The host's packets are dropped.
    CRASH = "crash"  # The host loses its processes and temporary files, without a packet to say so.
    DOWN = "down"  # `scontrol update state=down`.
    FAIL = "fail"  # The rank exits with a code of its own.
    EVICT = "evict"  # `dlaunchctl evict` of the host.
    RESTART = "restart"  # `dlaunchctl restart`.
    SHORTEN = "shorten"  # The time limit comes so near that --warn-before is due.
    RESUME = "resume"  # The requeued job may run at once.
    FINISH = "finish"  # From now on, every rank succeeds.
    REPAIR = "repair"  # The oldest fault that lasts is ended early.


class Moment(enum.StrEnum):
    """What a step waits for, after the step before it."""

    NOW = "now"
    RANK_STARTS = "a rank starts"
    RANK_STOPS = "a rank is stopped"
    RANK_SAVES = "a rank is warned"
    REQUEUED = "the job is back in the queue"
    ALL_JOINED = "all have joined"
    COMMAND_EXITS = "a command has exited"


@dataclass(frozen=True)
class Job:
    mode: Mode
    hosts: tuple[str, ...]
    least: int
    most: int
    ranks_per_node: int
    restarts: int
    lease: int
    join_timeout: int
    preload: bool = False
    on_term: str = "die"  # What a rank does at TERM: die, exit (with 0) or ignore.
    children: int = 0  # The length of the chain of process groups below each rank.
    fails_over: bool = False  # The standing daemon is two, which elect a leader in etcd.
    requeues: bool = False  # It is a script of sbatch, with --warn-before and --requeue.

    @property
    def spares(self) -> int:
        return len(self.hosts) - self.most

    @property
    def replaceable_hosts(self) -> tuple[str, ...]:
        """Those that do not embed the job's daemon."""
        return self.hosts if self.mode.has_launcher or self.mode.has_daemon else self.hosts[1:]


@dataclass(frozen=True)
class Step:
    action: Action
    role: Role = Role.RANK
    host: str = ""
    moment: Moment = Moment.NOW
    delay: float = 0
    # Seconds until a freeze or a cut ends, or the daemon is started again. None: until the job is over.
    duration: float | None = None

    def __str__(self) -> str:
        what = f"{self.action} {self.role} on {self.host}" if self.host else self.action
        return f"{self.delay} s after '{self.moment}': {what}"


@dataclass(frozen=True)
class Scenario:
    seed: int
    job: Job
    steps: tuple[Step, ...]
    # The job's spares, range and restarts cover all of its faults.
    survivable: bool = False
    # A peer that is started before the others, and is cut off from the start.
    late_host: str = ""


def make_scenario(seed: int) -> Scenario:
    dice = random.Random(seed)
    job = choose_job(dice)
    if seed % 12 == 0:
        return Scenario(seed, replace(job, restarts=3), suspensions(dice, job), survivable=True)
    if job.mode.has_daemon and seed % 6 == 1:
        job = replace(job, fails_over=True, restarts=3, lease=LONG_LEASE, join_timeout=4 * LONG_LEASE)
        return Scenario(seed, job, failovers(dice, job), survivable=True)
    if job.mode.has_slurm and seed % 12 == 3:
        job = replace(job, requeues=True, least=job.most, restarts=3, lease=LONG_LEASE, join_timeout=4 * LONG_LEASE)
        return Scenario(seed, job, requeue(dice, job), survivable=True)
    if job.least < len(job.hosts) and seed % 12 == 5:
        job = replace(job, restarts=1, lease=LONG_LEASE, join_timeout=4 * LONG_LEASE)
        return Scenario(seed, job, interventions(dice, job), survivable=True)
    if job.mode == Mode.DAEMON_PEERS and 2 * job.least <= len(job.hosts) and dice.random() < 0.25:
        return Scenario(seed, replace(job, join_timeout=15), call_after_the_end(dice), late_host=job.hosts[-1])
    if job.least < len(job.hosts) and dice.random() < (0.4 if job.mode.has_daemon else 0.15):
        job = replace(job, children=dice.choice((0, 0, job.children)))  # They delay the news of success.
        return Scenario(seed, job, return_at_the_end(dice, job))
    if job.least < len(job.hosts) and dice.random() < 0.15:
        job = replace(job, most=len(job.hosts), restarts=3)  # So the node gets ranks as soon as it returns.
        return Scenario(seed, job, fault_while_cut_off(dice, job))
    survivable = dice.random() < 0.35
    if survivable and dice.random() < 0.5:
        job = replace(job, lease=LONG_LEASE, join_timeout=4 * LONG_LEASE)
    faults = survivable_faults(dice, job) if survivable else any_faults(dice, job)
    steps = give_moments(dice, job, faults, survivable)
    if any(step.action == Action.DOWN for step in steps):
        job = replace(job, children=0)  # Slurm kills agent and keeper at once, and then nobody fences the children.
    return Scenario(seed, job, steps, survivable)


def choose_job(dice: random.Random) -> Job:
    mode = dice.choice(list(Mode))
    count = dice.choice((1, 2, 2, 3, 3, 3) if mode.has_daemon else (2, 2, 3, 3, 3, 4))
    most = least = count
    if mode != Mode.SRUN_RANKS:
        most = max(1, count - dice.choice((0, 1, 1, 2)))
        least = dice.choice((most, dice.randint(1, most)))
    return Job(
        mode,
        NODES[:count],
        least,
        most,
        ranks_per_node=2 if mode == Mode.SRUN_RANKS else dice.randint(1, 2),
        restarts=dice.choice((0, 1, 3, 3)),
        lease=dice.choice((1, 2, 2)),
        join_timeout=dice.choice((4, 6)),
        preload=dice.random() < 0.2,
        on_term=dice.choice(("die", "die", "exit", "ignore")),
        children=dice.choice((0, 0, 1, 4)),
    )


def choose_duration(dice: random.Random, job: Job) -> float | None:
    """Brief, about as long as the lease, past it, or until the job is over."""
    leases = dice.choice(((0.05, 0.5), (0.7, 1.3), (1.5, 3), None))
    return round(job.lease * dice.uniform(*leases), 3) if leases else None


def any_faults(dice: random.Random, job: Job) -> list[Step]:
    """Where the keeper may be killed, the agent is neither killed nor frozen, or nobody could end the ranks."""
    of_agent = [(Action.KILL, Role.AGENT), (Action.FREEZE, Role.AGENT), (Action.FREEZE, Role.AGENT)]
    of_keeper = [(Action.KILL, Role.KEEPER)] * 2
    allowed = {host: dice.choice((of_agent, of_agent, of_keeper)) for host in job.hosts}
    faults: list[Step] = []
    host = job.hosts[0]
    for _ in range(dice.randint(2, 5)):
        # Faults that meet on one host find the most, and those on a spare the least.
        host = dice.choice((*job.hosts, *job.hosts[: job.most], *[host] * 2 * len(faults)))
        choices = [(action, Role.RANK, host) for action in (Action.KILL, Action.FAIL, Action.FREEZE)]
        choices += [(action, role, host) for action, role in (*allowed[host], (Action.FREEZE, Role.KEEPER))] * 2
        choices += [(Action.TERM, Role.AGENT, host), (Action.CRASH, Role.HOST, host)]
        choices += [(Action.CUT, Role.HOST, host)] * 3
        if job.preload:
            choices += [(action, Role.TEMPLATE, host) for action in (Action.KILL, Action.FREEZE)]
        if job.mode.has_launcher:
            choices += [(action, Role.LAUNCHER, LOGIN) for action in (Action.KILL, Action.TERM, Action.FREEZE)]
            choices += [(Action.CUT, Role.HOST, LOGIN)]
        if job.mode.has_launcher and not job.mode.has_slurm:
            choices += [(Action.KILL, Role.SSH, LOGIN)]
        if job.mode.has_slurm:
            choices += [(Action.DOWN, Role.HOST, host)]
        if job.mode.has_daemon:
            actions = (Action.KILL, Action.KILL, Action.TERM, Action.FREEZE, Action.FREEZE, Action.FREEZE)
            choices += [(action, Role.DAEMON, DAEMON_HOST) for action in actions]
            choices += [(Action.CUT, Role.HOST, DAEMON_HOST)] * 2
        faults.append(Step(*dice.choice(choices), duration=choose_duration(dice, job)))
    # A node whose agent and ranks are both stopped is suspended, and its keeper kills only at the daemon's word.
    kinds = {(fault.action, fault.role) for fault in faults}
    if {(Action.FREEZE, Role.AGENT), (Action.CUT, Role.HOST)} <= kinds:
        return [fault for fault in faults if (fault.action, fault.role) != (Action.FREEZE, Role.RANK)]
    return faults


def survivable_faults(dice: random.Random, job: Job) -> list[Step]:
    """No more failed ranks than restarts, and no more lost nodes than the job can do without."""
    losses = [(Action.KILL, Role.AGENT), (Action.KILL, Role.KEEPER)]
    if job.least < job.most:
        losses += [(Action.TERM, Role.AGENT)]
    if job.mode.has_slurm:
        losses += [(Action.DOWN, Role.HOST)] * 2
    if job.lease < LONG_LEASE:
        losses += [(Action.FREEZE, Role.AGENT), (Action.CUT, Role.HOST), (Action.CRASH, Role.HOST)] * 2
    running_first = sorted(job.replaceable_hosts, key=lambda host: dice.random() + (host in job.hosts[job.most :]) / 2)
    lost = running_first[: len(job.hosts) - job.least]
    faults = [Step(*dice.choice(losses), host, duration=choose_duration(dice, job)) for host in lost]
    for _ in range(dice.randint(min(job.restarts, 1), min(job.restarts, 2))):
        faults.append(Step(dice.choice((Action.KILL, Action.FAIL)), Role.RANK, dice.choice(job.hosts)))
    dice.shuffle(faults)
    return faults


def return_at_the_end(dice: random.Random, job: Job) -> tuple[Step, ...]:
    """A node is replaced, and comes back as the ranks succeed, perhaps while the daemon or the launcher is away."""
    loss = dice.choice(((Action.FREEZE, Role.AGENT), (Action.FREEZE, Role.AGENT), (Action.CUT, Role.HOST)))
    host = dice.choice(job.replaceable_hosts[: job.most])
    outages = []
    if job.mode.has_daemon:
        outages = [(action, Role.DAEMON, DAEMON_HOST) for action in (Action.FREEZE, Action.FREEZE, Action.KILL)]
    if job.mode.has_launcher:
        outages += [(Action.FREEZE, Role.LAUNCHER, LOGIN)]
    outage = []
    if outages and dice.random() < 0.8:
        outage = [Step(*dice.choice(outages), duration=round(job.lease * dice.uniform(0.7, 2), 3))]
    first, *rest = *outage, Step(Action.FINISH)
    return (
        Step(*loss, host, Moment.ALL_JOINED, round(dice.uniform(0.1, 0.4), 3)),
        replace(first, moment=Moment.RANK_STARTS, delay=round(dice.uniform(0.05, job.lease), 3)),
        *rest,
        Step(Action.REPAIR, delay=round(dice.choice((0, 0.02, job.lease)) * dice.random(), 3)),
    )


def fault_while_cut_off(dice: random.Random, job: Job) -> tuple[Step, ...]:
    """The daemon cannot hear of a node's fault at once, and the job goes on until that node has called again."""
    host = dice.choice(job.replaceable_hosts)
    faults = [(Action.KILL, Role.KEEPER)] * 3 + [(Action.FREEZE, Role.KEEPER), (Action.FREEZE, Role.AGENT)]
    faults += [(Action.FAIL, Role.RANK), (Action.TERM, Role.AGENT)]
    outage = round(job.lease * dice.uniform(0.3, 2), 3)
    return (
        Step(Action.CUT, Role.HOST, host, Moment.ALL_JOINED, round(dice.uniform(0, 0.4), 3), outage),
        Step(*dice.choice(faults), host, delay=round(outage * dice.random(), 3), duration=choose_duration(dice, job)),
        Step(Action.FINISH, delay=round(outage + dice.uniform(1, 4), 3)),
    )


def suspensions(dice: random.Random, job: Job) -> tuple[Step, ...]:
    """The whole job is suspended twice: as it runs, and around the restart after a failure."""
    steps = []
    for moment in (Moment.ALL_JOINED, dice.choice((Moment.NOW, Moment.RANK_STOPS, Moment.RANK_STARTS))):
        length = round(job.lease * dice.uniform(0.5, 4), 3)
        steps.append(Step(Action.FREEZE, Role.JOB, LOGIN, moment, round(dice.uniform(0, 0.2), 3), length))
        steps.append(Step(Action.FAIL, Role.RANK, job.hosts[0], delay=round(length + dice.uniform(0, job.lease), 3)))
    return (*steps[:-1], Step(Action.FINISH, delay=steps[-1].delay))


def failovers(dice: random.Random, job: Job) -> tuple[Step, ...]:
    """The leader goes as the job runs, and its successor around a restart or the job's end."""

    def loss(moment: Moment, delay: float) -> Step:
        action = dice.choice((Action.KILL, Action.FREEZE, Action.TERM))
        duration = round(ETCD_LEASE * dice.uniform(0.5, 3), 3)
        return Step(action, Role.DAEMON, DAEMON_HOST, moment, round(dice.uniform(0, delay), 3), duration)

    first = loss(Moment.ALL_JOINED, 0.4)
    later = round(ETCD_LEASE * dice.uniform(0.5, 2), 3)
    if dice.random() < 0.5:
        return first, Step(Action.FINISH, delay=later), loss(Moment.NOW, 0.02)
    failure = Step(Action.FAIL, Role.RANK, job.hosts[0], delay=later)
    return first, failure, loss(dice.choice((Moment.NOW, Moment.RANK_STOPS)), 0.05), Step(Action.FINISH, delay=later)


def requeue(dice: random.Random, job: Job) -> tuple[Step, ...]:
    """The job is warned of its limit, may lose a rank or a node while it saves, and finishes in its second run."""
    faults = [(Action.FAIL, Role.RANK, job.hosts[0]), (Action.KILL, Role.RANK, job.hosts[-1])]
    if job.spares and job.most > 1:
        faults += [(Action.KILL, Role.KEEPER, job.hosts[1])]
    fault = Step(*dice.choice(faults), Moment.RANK_SAVES, round(dice.uniform(0, 0.4), 3))
    return (
        Step(Action.SHORTEN, Role.JOB, LOGIN, Moment.ALL_JOINED),
        *[fault] * (dice.random() < 0.7),
        # Slurm refuses a run that starts within the second in which it revoked the last one's credential.
        Step(Action.RESUME, Role.JOB, LOGIN, Moment.REQUEUED, 2),
        Step(Action.FINISH),
    )


def interventions(dice: random.Random, job: Job) -> tuple[Step, ...]:
    """A node is evicted by hand. Restarts follow that it must stay out of, and only one of them is a rank's failure."""
    later = [(Action.RESTART, Role.JOB, LOGIN)] * 2 + [(Action.FAIL, Role.RANK, job.hosts[0])]
    dice.shuffle(later)
    moments = (Moment.NOW, Moment.RANK_STOPS, Moment.RANK_STARTS, Moment.RANK_STARTS)
    return (
        Step(Action.EVICT, Role.JOB, dice.choice(job.hosts), Moment.ALL_JOINED, round(dice.uniform(0, 0.4), 3)),
        *(Step(*step, dice.choice(moments), round(dice.uniform(0, 0.2), 3)) for step in later),
        Step(Action.FINISH, delay=round(dice.uniform(0, 0.4), 3)),
    )


def call_after_the_end(dice: random.Random) -> tuple[Step, ...]:
    """The late peer first reaches the daemon when the others have succeeded, perhaps after the daemon's restart."""
    restart = [Step(Action.KILL, Role.DAEMON, DAEMON_HOST, Moment.COMMAND_EXITS, duration=0)] * (dice.random() < 0.3)
    return (
        Step(Action.FINISH, moment=Moment.ALL_JOINED),
        *restart,
        Step(Action.REPAIR, moment=Moment.COMMAND_EXITS, delay=round(dice.uniform(0, 0.4), 3)),
    )


def ends_an_attempt(job: Job, fault: Step) -> bool:
    """Whether it is likely to. After any other fault, a run would wait in vain for ranks to stop or start."""
    if fault.role == Role.RANK:
        return fault.action != Action.FREEZE
    is_brief = fault.action in (Action.FREEZE, Action.CUT) and (fault.duration or math.inf) < 0.7 * job.lease
    return not is_brief and fault.role not in (Role.TEMPLATE, Role.SSH) and fault.host not in job.hosts[job.most :]


def give_moments(dice: random.Random, job: Job, faults: list[Step], survivable: bool) -> tuple[Step, ...]:
    """Orders the faults and the ranks' success, so that faults fall into the start, a restart and the end."""
    faults.insert(len(faults) - (dice.random() < 0.3 and len(faults) > 0), Step(Action.FINISH))
    # A peer that first calls a standing daemon after the job has ended rightly starts a new job, if MIN allows.
    could_start_anew = job.mode == Mode.DAEMON_PEERS and 2 * job.least <= len(job.hosts)
    steps: list[Step] = []
    for step in faults:
        instant, short, about_a_lease = dice.uniform(0, 0.02), dice.uniform(0, 0.4), dice.uniform(0.6, 1.6)
        if not steps and (survivable or could_start_anew):
            choices = [(Moment.ALL_JOINED, instant), (Moment.ALL_JOINED, short)]
        elif not steps:
            choices = [(Moment.NOW, instant), (Moment.NOW, short), (Moment.RANK_STARTS, 0), (Moment.ALL_JOINED, short)]
            choices += [(Moment.ALL_JOINED, short)] * 2
        elif steps[-1].action == Action.FINISH:
            choices = [(Moment.NOW, 0), (Moment.NOW, instant / 4), (Moment.NOW, instant)]
        else:
            choices = [(Moment.NOW, instant), (Moment.NOW, short), (Moment.NOW, about_a_lease * min(job.lease, 2))]
            if ends_an_attempt(job, steps[-1]):
                choices += [(Moment.RANK_STOPS, 0), (Moment.RANK_STARTS, 0), (Moment.RANK_STARTS, short)] * 2
        moment, delay = dice.choice(choices)
        steps.append(replace(step, moment=moment, delay=round(delay, 3)))
    return tuple(steps)
