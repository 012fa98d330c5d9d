"""Carries out a scenario's faults, and ends those that last for a time."""

import functools
import signal
from collections.abc import Callable

from soak.cluster import PATIENCE, Cluster
from soak.daemon import Daemon
from soak.modes import ETCD_URL, WARNING, Command
from soak.processes import Process, with_role
from soak.record import Deed, Evicted, Fault, RankLine, Repair
from soak.scenario import DAEMON_HOST, LOGIN, Action, Role, Step
from soak.watch import Watch

SIGNALS = {
    Action.KILL: signal.SIGKILL,
    Action.TERM: signal.SIGTERM,
    Action.FREEZE: signal.SIGSTOP,
    Action.FAIL: signal.SIGUSR1,
}


class Faults:
    def __init__(self, cluster: Cluster, watch: Watch, daemons: dict[int, Daemon]) -> None:
        self._cluster = cluster
        self._watch = watch
        self._daemons = daemons  # By port.
        # How to end each fault that lasts.
        self.lasting: dict[Fault, Callable[[], None]] = {}
        # The processes that have had TERM, and have not exited yet.
        self.stopping: set[Process] = set()

    def apply(self, step: Step) -> bool:
        """False if the step's process does not exist now."""
        if step.action == Action.REPAIR:
            for fault in list(self.lasting)[:1]:
                self._end(fault)
            return True
        if step.role == Role.HOST:
            self._hit_host(step)
            return True
        if step.role == Role.JOB:
            self._hit_job(step)
            return True
        processes = self._cluster.processes()
        targets = with_role(step.role, [each for each in processes if each.host == step.host])
        if step.role == Role.RANK:
            started = {line.pid for line in self._watch.record.all(RankLine) if line.deed == Deed.START}
            ranks = [each for each in with_role(Role.RANK, processes) if each.pid in started]
            targets = [each for each in ranks if each.host == step.host] or ranks  # The host may be a spare.
        if step.role == Role.DAEMON and len(self._daemons) > 1:
            leader = self._leader()
            targets = [each for each in targets if leader and each.pid == leader.pid]
        if targets:
            self._hit_process(step, targets[self._watch.record.scenario.seed % len(targets)], processes)
        return bool(targets)

    def _leader(self) -> Daemon | None:
        """The one that has claimed the lead last. Its key in etcd ends in its port."""
        words = ["etcdctl", f"--endpoints={ETCD_URL}", "--dial-timeout=1m", "--command-timeout=1m", "get"]
        holder = self._cluster.call(Command(DAEMON_HOST, [*words, "/dlaunch/leader/holder"]))
        return next((daemon for port, daemon in self._daemons.items() if holder.strip().endswith(f":{port}")), None)

    def _hit_process(self, step: Step, target: Process, processes: list[Process]) -> None:
        has_keeper = any(keeper.parent == target.pid for keeper in with_role(Role.KEEPER, processes))
        fault = Fault(step.action, step.role, target.host, target.pid, step.role == Role.AGENT and not has_keeper)
        if fault in self.lasting:
            return
        self._watch.note(fault)
        target.send(SIGNALS[step.action])
        if step.action == Action.TERM and (pidfd := target.open()) is not None:
            self.stopping.add(target)
            self._watch.on_exit(pidfd, lambda: self.stopping.discard(target))
        if step.action == Action.FREEZE:
            self._end_later(fault, step, lambda: target.send(signal.SIGCONT))
        elif step.role == Role.DAEMON:
            (daemon,) = (each for each in self._daemons.values() if each.pid == target.pid)
            daemon.expect_exit()
            self._end_later(fault, step, daemon.start)

    def _hit_job(self, step: Step) -> None:
        self._watch.note(Fault(step.action, step.role, step.host))
        match step.action:
            case Action.FREEZE:
                self._suspend_job(step)
            case Action.SHORTEN:
                self._cluster.update_slurm_job(f"EndTime=now+{WARNING + 2}seconds")
            case Action.RESUME:
                self._cluster.update_slurm_job("TimeLimit=60", "StartTime=now")
            case Action.RESTART:
                self._ask_job("restart")  # Between two attempts it is refused.
            case Action.EVICT:
                if self._ask_job("evict", step.host):
                    self._watch.note(Evicted(step.host))

    def _ask_job(self, *words: str) -> bool:
        job, codes = self._watch.record.scenario.job, list[int]()
        self._watch.start(
            Command(LOGIN if job.mode.has_launcher else job.hosts[0], ["dlaunchctl", *words]), codes.append
        )
        self._watch.wait(PATIENCE, lambda: codes)
        return codes == [0]

    def _suspend_job(self, step: Step) -> None:
        def signal_job(number: signal.Signals) -> None:
            # The second pass is for processes that were forked during the first.
            for _ in range(2):
                processes = self._cluster.processes()
                for process in set(processes) - set(with_role(Role.DAEMON, processes)):
                    process.send(number)

        signal_job(signal.SIGSTOP)
        self._end_later(Fault(step.action, step.role, step.host), step, lambda: signal_job(signal.SIGCONT))

    def _hit_host(self, step: Step) -> None:
        fault = Fault(step.action, Role.HOST, step.host)
        cut = Fault(Action.CUT, Role.HOST, step.host)
        self._watch.note(fault)
        if step.action == Action.DOWN:
            self._cluster.set_down(step.host)
        elif cut not in self.lasting:
            self._cluster.cut(step.host)
            self._end_later(cut, step, lambda: self._cluster.reconnect(step.host))
        if step.action == Action.CRASH:
            self._cluster.kill_everything((step.host,))
            self._cluster.remove_temporary_files(step.host)

    def _end_later(self, fault: Fault, step: Step, repair: Callable[[], None]) -> None:
        self.lasting[fault] = repair
        job = self._watch.record.scenario.job
        # A job may be unable to end before the fault does.
        longest = 3 * job.lease + job.join_timeout
        self._watch.after(longest if step.duration is None else step.duration, functools.partial(self._end, fault))

    def _end(self, fault: Fault) -> None:
        if repair := self.lasting.pop(fault, None):
            self._watch.note(Repair(fault, frozenset(each.pid for each in self._cluster.processes())))
            repair()

    def end_all(self) -> None:
        for fault in list(self.lasting):
            self._end(fault)
