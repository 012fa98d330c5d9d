"""Start-up time and idle memory of dlaunch beside its peers. Prints Markdown."""

import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DLAUNCH = str(ROOT / "build/bin/dlaunch")
TESTCLUSTER = str(ROOT / "scripts/testcluster")
HOSTS = ",".join(f"node0{number}:8" for number in range(1, 5))
# The commands take turns, so that a drift in the machine's speed falls on all alike.
TURNS = 10


def compare(title: str, commands: dict[str, str], runs: int, prefix: list[str]) -> None:
    """The second command is the peer that the others are measured against."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.NamedTemporaryFile() as export:
        for _ in range(TURNS):
            options = ["--shell=none", "--style=none", "--warmup=1", f"--runs={runs}", f"--export-json={export.name}"]
            result = subprocess.run(
                [*prefix, "hyperfine", *options, *commands.values()], capture_output=True, text=True
            )
            if result.returncode != 0:
                raise SystemExit(f"{title}: {result.stderr}")
            for name, measured in zip(commands, json.loads(Path(export.name).read_text())["results"], strict=True):
                times[name] += measured["times"]

    peer = statistics.median(list(times.values())[1])
    for name, samples in times.items():
        low, median, high = (1000 * seconds for seconds in statistics.quantiles(samples))
        print(f"| {title} | {name} | {median:.1f} | {low:.1f} to {high:.1f} | {median / 1000 / peer:.2f} |", flush=True)


def idle_memory_mib() -> float:
    """Resident memory of the agent and its keeper, shared pages counted in both."""
    command = [DLAUNCH, "--nproc-per-node", "8", "sh", "-c", "echo $PPID; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        assert job.stdout
        keeper = [int(job.stdout.readline()) for _ in range(8)][0]
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in (job.pid, keeper))
        job.terminate()
    return sum(map(int, re.findall(r"VmRSS:\s*(\d+)", statuses))) / 1024


def compare_on_cluster() -> None:
    login = [TESTCLUSTER, "exec", "login"]
    open_mpi = "mpirun.openmpi --allow-run-as-root --bind-to none --mca orte_tmpdir_base /dev/shm"
    over_ssh = {
        "dlaunch": f"{DLAUNCH} --hosts {HOSTS} /bin/true",
        "MPICH": f"mpiexec.mpich -hosts {HOSTS} -n 32 /bin/true",
        "Open MPI": f"{open_mpi} -H {HOSTS} -n 32 /bin/true",
    }
    compare("4 x 8 over ssh", over_ssh, 4, login)
    under_slurm = {
        "dlaunch": f"{DLAUNCH} --nproc-per-node 8 /bin/true",
        "bare srun": "srun -n32 /bin/true",
        "srun dlaunch, a task per node": f"srun -n4 --ntasks-per-node=1 {DLAUNCH} --nproc-per-node 8 /bin/true",
        "srun dlaunch, a task per rank": f"srun -n32 {DLAUNCH} /bin/true",
    }
    compare("4 x 8 under Slurm", under_slurm, 4, [*login, "salloc", "-N4", "--ntasks-per-node=8"])


def main() -> None:
    print("| Workload | Launcher | Median, ms | Quartiles | Ratio |\n|---|---|---|---|---|")
    one_node = {"dlaunch": f"{DLAUNCH} --nproc-per-node 8 /bin/true", "MPICH": "mpiexec.mpich -n 8 /bin/true"}
    compare("8 on one node", one_node, 50, [])
    if os.geteuid() == 0:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            os.environ["TESTCLUSTER_DIR"] = folder
            subprocess.run([TESTCLUSTER, "up", "4", "--slurm"], check=True, stdout=subprocess.DEVNULL)
            try:
                compare_on_cluster()
            finally:
                subprocess.run([TESTCLUSTER, "down"], check=True)
    print(f"\nAgent and keeper beside 8 idle ranks: {idle_memory_mib():.1f} MiB")


if __name__ == "__main__":
    main()
