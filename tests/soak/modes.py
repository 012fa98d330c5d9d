"""The commands that start a job in each mode."""

from dataclasses import dataclass
from pathlib import Path

from soak.scenario import DAEMON_HOST, LOGIN, Job, Mode

SHUTDOWN_TIMEOUT = 1


@dataclass(frozen=True)
class Command:
    host: str
    words: list[str]


def daemon_command() -> Command:
    return Command(DAEMON_HOST, "rendezvousd --listen 0.0.0.0:29400 --key-dir keys --state-dir run/state".split())  # noqa: SIM905


def job_commands(job: Job, programs: Path) -> list[Command]:
    """What the user types, and on which hosts."""
    hosts = ",".join(job.hosts)
    allocation = [f"--nodes={len(job.hosts)}", f"--nodelist={hosts}", "--no-kill"]
    srun = ["srun", *allocation, "--kill-on-bad-exit=0"]
    daemon = ["--daemon", DAEMON_HOST, "--secret-file", "keys/researcher.key"]
    rest = job_words(job, programs)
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
