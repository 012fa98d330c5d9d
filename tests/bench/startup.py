"""Whole launches of /bin/true, beside mpiexec and srun."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hosts import cluster, node_names
from programs import DLAUNCH, RELEASE
from results import Comparison

# The commands take turns, so that a drift in the machine's speed falls on all alike.
TURNS = 10


def compare(
    title: str, commands: dict[str, str], runs: int, prefix: list[str], with_release: bool = True
) -> Comparison:
    """The second command is the peer that the others are measured against."""
    if RELEASE and with_release:
        commands = {**commands, "the release": commands["dlaunch"].replace(DLAUNCH, f"{RELEASE}/dlaunch")}
    comparison = Comparison(title, "ms", list(commands)[1])
    with tempfile.NamedTemporaryFile() as export:
        for _ in range(TURNS):
            options = ["--shell=none", "--style=none", "--warmup=1", f"--runs={runs}", f"--export-json={export.name}"]
            result = subprocess.run(
                [*prefix, "hyperfine", *options, *commands.values()], capture_output=True, text=True
            )
            if result.returncode != 0:
                raise SystemExit(f"{title}: {result.stderr}")
            for name, measured in zip(commands, json.loads(Path(export.name).read_text())["results"], strict=True):
                comparison.add(name, *(1000 * seconds for seconds in measured["times"]))
    return comparison


def over_ssh(login: list[str], nodes: int, ranks_each: int, runs: int) -> Comparison:
    hosts = ",".join(f"{host}:{ranks_each}" for host in node_names(nodes))
    open_mpi = "mpirun.openmpi --allow-run-as-root --bind-to none --mca orte_tmpdir_base /dev/shm"
    commands = {
        "dlaunch": f"{DLAUNCH} --hosts {hosts} /bin/true",
        "MPICH": f"mpiexec.mpich -hosts {hosts} -n {nodes * ranks_each} /bin/true",
        "Open MPI": f"{open_mpi} -H {hosts} -n {nodes * ranks_each} /bin/true",
    }
    return compare(f"Start {nodes} x {ranks_each} ranks over ssh", commands, runs, login)


def under_slurm(login: list[str]) -> Comparison:
    commands = {
        "dlaunch": f"{DLAUNCH} --nproc-per-node 8 /bin/true",
        "bare srun": "srun -n32 /bin/true",
        "srun dlaunch, a task per node": f"srun -n4 --ntasks-per-node=1 {DLAUNCH} --nproc-per-node 8 /bin/true",
        "srun dlaunch, a task per rank": f"srun -n32 {DLAUNCH} /bin/true",
    }
    return compare("Start 4 x 8 ranks under Slurm", commands, 4, [*login, "salloc", "-N4", "--ntasks-per-node=8"])


def measure() -> list[Comparison]:
    one_node = {"dlaunch": f"{DLAUNCH} --nproc-per-node 8 /bin/true", "MPICH": "mpiexec.mpich -n 8 /bin/true"}
    comparisons = [compare("Start 8 ranks on one node", one_node, 50, [])]
    if os.geteuid() != 0:
        print("Launches on several hosts need root, and are left out.", file=sys.stderr)
        return comparisons
    with cluster("4", "--slurm") as hosts:
        comparisons += [under_slurm(hosts.on("login")), over_ssh(hosts.on("login"), 4, 8, 8)]
    with cluster("32") as hosts:
        return [*comparisons, over_ssh(hosts.on("login"), 32, 8, 2)]
