"""Whole runs of a small MPI program, beside each MPI's own mpiexec; and what serving MPI costs other programs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hosts import cluster, node_names
from programs import DLAUNCH, ROOT
from results import Comparison
from startup import compare

# The hosts share /tmp, which Open MPI takes for its own on each.
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca orte_tmpdir_base /dev/shm"
# Over UCX's TCP transport, MPICH 4.0 hangs in MPI_Finalize now and then.
WITHOUT_TCP = "UCX_TLS=sysv,self"
MPICH = f"mpiexec.mpich -genv {WITHOUT_TCP}"


def build(flavour: str, folder: str) -> Path:
    program = Path(folder) / flavour
    subprocess.run([f"mpicc.{flavour}", "-O2", ROOT / "tests/programs/mpi_all_reduce.c", "-o", program], check=True)
    return program


def on_hosts(where: str, ranks: int, hosts: str, programs: dict[str, Path], prefix: list[str]) -> list[Comparison]:
    """Without `hosts`, on this machine."""
    dlaunch = f"{DLAUNCH} --hosts {hosts}" if hosts else f"{DLAUNCH} --nproc-per-node {ranks}"
    contests = {
        "Open MPI": {
            "dlaunch": f"{dlaunch} {programs['openmpi']}",
            "its mpirun": f"{OPEN_MPI} {hosts and '-H'} {hosts} -n {ranks} {programs['openmpi']}",
        },
        "MPICH": {
            "dlaunch": f"{dlaunch} -x {WITHOUT_TCP} {programs['mpich']}",
            "its mpiexec": f"{MPICH} {hosts and '-hosts'} {hosts} -n {ranks} {programs['mpich']}",
        },
    }
    runs = 2 if hosts else 5
    return [compare(f"{name}, {where}", commands, runs, prefix, False) for name, commands in contests.items()]


def measure() -> list[Comparison]:
    plain = f"{DLAUNCH} --nproc-per-node 8"
    idle = {"dlaunch": f"{plain} /bin/true", "with --mpi none": f"{plain} --mpi none /bin/true"}
    comparisons = [compare("Start 8 ranks that use no MPI", idle, 100, [], False)]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        programs = {flavour: build(flavour, folder) for flavour in ("openmpi", "mpich")}
        comparisons += on_hosts("8 ranks on one node", 8, "", programs, [])
        if os.geteuid() != 0:
            print("Launches on several hosts need root, and are left out.", file=sys.stderr)
            return comparisons
        with cluster("8") as eight:
            hosts = ",".join(f"{host}:1" for host in node_names(8))
            return comparisons + on_hosts("8 hosts over ssh", 8, hosts, programs, eight.on("login"))
