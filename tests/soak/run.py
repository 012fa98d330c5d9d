"""Plays one scenario on a cluster, from the launch until nothing of the job is left."""

import functools
import shlex

from soak.cluster import HOSTS, PATIENCE, Cluster
from soak.daemon import Daemon
from soak.faults import Faults
from soak.modes import SHUTDOWN_TIMEOUT, Command, daemon_ports, etcd_command, job_commands
from soak.processes import Process
from soak.record import AllJoined, DaemonDied, Deed, Exit, LeftFile, LeftProcess, Output, Overdue, RankLine, Record
from soak.scenario import Action, Moment, Role, Scenario, Step
from soak.watch import Watch

# The pauses between searches for a fault's process, which may be about to start.
SEARCH_PAUSES = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.4)


def play(scenario: Scenario, cluster: Cluster, patience: float) -> Record:
    record = Record(scenario)
    with Watch(cluster, record) as watch:
        Run(cluster, watch, patience).play()
    cluster.clear()
    if scenario.job.mode.has_slurm:
        cluster.await_idle_slurm()
    return record


class Run:
    def __init__(self, cluster: Cluster, watch: Watch, patience: float) -> None:
        self._cluster = cluster
        self._watch = watch
        self._record = watch.record
        self._job = job = watch.record.scenario.job
        self._daemons = {port: Daemon(watch, port) for port in daemon_ports(job) if job.mode.has_daemon}
        self._faults = Faults(cluster, watch, self._daemons)
        self._running_hosts: set[str] = set()
        # Once the faults are over, the job may lose a lease, wait for nodes, and do both once more.
        self._deadline = 2 * (job.lease + job.join_timeout + SHUTDOWN_TIMEOUT) + patience

    def play(self) -> None:
        self._launch()
        for step in self._record.scenario.steps:
            if self._running_hosts and not self._record.all(Overdue):
                self._take(step)
        if not self._record.all(Overdue):
            self._watch.wait(self._deadline, lambda: self._is_over() or not self._faults.lasting)
        self._faults.end_all()
        if not self._record.all(Overdue) and not self._watch.wait(self._deadline, lambda: not self._running_hosts):
            self._give_up("the job's end")
        if not self._record.all(Overdue):
            self._look_for_orphans()

    def _launch(self) -> None:
        if self._job.fails_over:
            self._watch.start(etcd_command(), lambda code: self._watch.note(DaemonDied(code)))
        for daemon in self._daemons.values():
            daemon.start()
        if self._daemons:
            sign = "info: leading" if self._job.fails_over else "listening on"
            self._watch.wait(PATIENCE, lambda: any(sign in line.text for line in self._record.all(Output)))
        commands = {command.host: command for command in job_commands(self._job, self._cluster.programs)}
        if late := commands.pop(self._record.scenario.late_host, None):
            self._start_cut_off(late)
        for command in commands.values():
            self._start(command)

    def _start(self, command: Command) -> None:
        self._watch.note(Output(command.host, f"$ {shlex.join(command.words)}"))
        self._running_hosts.add(command.host)
        self._watch.start(command, functools.partial(self._exited, command.host))

    def _start_cut_off(self, command: Command) -> None:
        """A peer belongs to the job if it was started before the job's last round formed. Its first note proves it."""

        def has_spoken() -> bool:
            return any(line.text.startswith(f"dlaunch: {command.host} ") for line in self._record.all(Output))

        self._faults.apply(Step(Action.CUT, Role.HOST, command.host))
        self._start(command)
        if self._watch.wait(self._deadline, has_spoken):
            self._watch.note_joined(command.host)
        else:
            self._give_up(f"{command.host} to say what it waits for")

    def _exited(self, host: str, code: int) -> None:
        self._running_hosts.remove(host)
        self._watch.note(Exit(host, code))

    def _is_over(self) -> bool:
        """Whether all commands have ended, but for peers that are frozen or cut off, beside one that has ended."""
        held = {fault.host for fault in self._faults.lasting if fault.role in (Role.AGENT, Role.HOST)}
        return bool(self._record.all(Exit)) and self._running_hosts <= held

    def _take(self, step: Step) -> None:
        self._await_moment(step.moment)
        self._watch.wait(step.delay)
        if step.action != Action.FINISH:
            for pause in SEARCH_PAUSES:
                if not self._running_hosts or self._faults.apply(step):
                    break
                self._watch.wait(pause)
        # Ranks that finished would hide that TERM was ignored, or that they were left behind.
        elif not self._watch.wait(self._deadline, lambda: not self._faults.stopping):
            self._give_up(f"TERM to end {', '.join(map(str, self._faults.stopping))}")
        elif self._running_hosts:
            self._watch.let_ranks_finish()

    def _await_moment(self, moment: Moment) -> None:
        """A moment may never come, and then the run goes on without it."""
        events, before = self._record.events, len(self._record.events)

        def await_deed(deed: Deed, seconds: float = min(self._job.lease, 2) + 4) -> None:
            def has_come() -> bool:
                return any(isinstance(event, RankLine) and event.deed == deed for event in events[before:])

            self._watch.wait(seconds, lambda: has_come() or not self._running_hosts)

        match moment:
            case Moment.RANK_STARTS:
                await_deed(Deed.START)
            case Moment.RANK_STOPS:
                await_deed(Deed.STOP)
            case Moment.RANK_SAVES:
                await_deed(Deed.SAVE, self._deadline)
            case Moment.REQUEUED:
                deadline = self._watch.now() + self._deadline
                while self._cluster.slurm_job("T") not in ("PENDING", "") and self._watch.now() < deadline:
                    self._watch.wait(0.2)
            case Moment.COMMAND_EXITS:
                self._watch.wait(self._deadline, lambda: self._record.all(Exit))
            case Moment.ALL_JOINED:
                if not self._watch.wait(self._deadline, lambda: self._record.all(AllJoined) or self._record.all(Exit)):
                    self._watch.note(Output("soak", "not all hosts have joined"))

    def _job_processes(self) -> list[Process]:
        return [each for each in self._cluster.processes() if each.name not in ("rendezvousd", "etcd")]

    def _give_up(self, awaited: str) -> None:
        self._watch.note(Overdue(awaited))
        for process in self._job_processes():
            self._watch.note(Output("soak", f"on {process.host}: {process}"))

    def _look_for_orphans(self) -> None:
        """An agent that was lost may call for --join-timeout before it exits."""
        deadline = self._watch.now() + self._deadline
        # One search can miss a process that changes its parent meanwhile.
        while (left := self._job_processes() or self._job_processes()) and self._watch.now() < deadline:
            if (pidfd := left[0].open()) is not None:
                self._await_exit(pidfd, deadline - self._watch.now())
        for process in left:
            self._watch.note(LeftProcess(process.host, str(process)))
        for host in HOSTS:
            for path in self._cluster.temporary_files(host):
                self._watch.note(LeftFile(host, path.name))

    def _await_exit(self, pidfd: int, seconds: float) -> None:
        exited: list[bool] = []
        self._watch.on_exit(pidfd, lambda: exited.append(True))
        self._watch.wait(seconds, lambda: exited)
