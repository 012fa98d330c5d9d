"""The commands that start a job in each mode."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from soak.scenario import DAEMON_HOST, LOGIN, Job, Mode

SHUTDOWN_TIMEOUT = 1
WARNING = 40
ETCD_URL = "http://127.0.0.1:2379"


@dataclass(frozen=True)
class Command:
    host: str
    words: list[str]


def daemon_ports(job: Job) -> list[int]:
    return [29400, 29401] if job.fails_over else [29400]


def daemon_command(job: Job, port: int) -> Command:
    state = ["--config", "failover.json"] if job.fails_over else ["--state-dir", "run/state"]
    return Command(DAEMON_HOST, ["rendezvousd", "--listen", f"0.0.0.0:{port}", "--key-dir", "keys", *state])


def etcd_command() -> Command:
    urls = [f"--listen-client-urls={ETCD_URL}", f"--advertise-client-urls={ETCD_URL}"]
    return Command(DAEMON_HOST, ["etcd", "--data-dir=run/state", *urls, "--logger=zap", "--log-level=error"])


def job_commands(job: Job, programs: Path) -> list[Command]:
    """What the user types, and on which hosts."""
    hosts = ",".join(job.hosts)
    allocation = [f"--nodes={len(job.hosts)}", f"--nodelist={hosts}", "--no-kill"]
    srun = ["srun", *allocation, "--kill-on-bad-exit=0"]
    daemons = ",".join(f"{DAEMON_HOST}:{port}" for port in daemon_ports(job)) if job.fails_over else DAEMON_HOST
    daemon = ["--daemon", daemons, "--secret-file", "keys/researcher.key"]
    rest = job_words(job, programs)
    if job.requeues:
        tasks = job.ranks_per_node if job.mode == Mode.SRUN_RANKS else 1
        words = [*srun * job.mode.is_srun, "dlaunch", f"--warn-before={WARNING}:USR2", "--requeue=1", *rest]
        options = [*allocation, f"--ntasks-per-node={tasks}", "--time=60", "--requeue"]
        return [Command(LOGIN, ["batch.sh", *options, "--wrap", shlex.join(words)])]
    match job.mode:
        case Mode.SSH:
            return [Command(LOGIN, ["dlaunch", "--hosts", hosts, *rest])]
        case Mode.DAEMON_SSH:
            return [Command(LOGIN, ["dlaunch", "--hosts", hosts, *daemon, *rest])]
        case Mode.SALLOC:
            # Without a shell between them, salloc exits 0 when its command is killed, and kills one that is frozen.
            return [Command(LOGIN, ["salloc", *allocation, "sh", "-c", '"$@"; exit', "sh", "dlaunch", *rest])]
        case Mode.SRUN:
            return [Command(LOGIN, [*srun, "--ntasks-per-node=1", "dlaunch", *rest])]
        case Mode.SRUN_RANKS:
            return [Command(LOGIN, [*srun, f"--ntasks-per-node={job.ranks_per_node}", "dlaunch", *rest])]
        case Mode.PEERS:
            meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", job.hosts[0]]
            return [Command(host, ["dlaunch", *meeting, "--rdzv-id", "soak", *rest]) for host in job.hosts]
        case Mode.DAEMON_PEERS:
            return [Command(host, ["dlaunch", *daemon, "--rdzv-id", "soak", *rest]) for host in job.hosts]


def job_words(job: Job, programs: Path) -> list[str]:
    """The options that all modes share, and the program."""
    words = [f"--max-restarts={job.restarts}", f"--heartbeat-timeout={job.lease}"]
    words += [f"--join-timeout={job.join_timeout}", f"--shutdown-timeout={SHUTDOWN_TIMEOUT}", "--gpu-bind=none"]
    if job.mode != Mode.SRUN_RANKS:
        size = f"{job.least}:{job.most}" if job.least < job.most else job.most
        words += [f"--nnodes={size}", f"--nproc-per-node={job.ranks_per_node}"]
    if job.spares:
        words += [f"--spares={job.spares}"]
    program = ["--preload=json", str(programs / "preloaded_rank.py")] if job.preload else [str(programs / "rank.pl")]
    return [*words, *program, job.on_term, str(job.children)]
