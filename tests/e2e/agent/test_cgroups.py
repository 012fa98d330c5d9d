"""Quotas of CPU time, and kills for memory that take a whole container."""

import os
import signal
from pathlib import Path

import pytest

from support.peers import LISTEN, missing
from support.processes import DLAUNCH, await_condition, free_port


@pytest.fixture
def cpu_cgroup(run):
    """A real cgroup of version 1, below the test's own."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = next((path for _, controllers, path in lines if "cpu" in controllers.split(",")), "/absent")
    folder = Path(f"/sys/fs/cgroup/cpu{own}/test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError:
        missing("a CPU cgroup of version 1 that can be divided")
    yield folder
    run.close()
    await_condition(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
    folder.rmdir()


def in_stand_in_cgroup(run, files):
    """The words that run dlaunch in a stand-in for a container's cgroup of version 2, which is a folder of files."""
    if os.geteuid() != 0:
        missing("root, to mount a folder,")
    for name, text in {**files, "cgroup.procs": "", "membership": "0::/"}.items():
        run.script(f"cgroup/{name}", text + "\n")
    mounts = "mount -n --bind cgroup /sys/fs/cgroup && mount -n --bind cgroup/membership /proc/$$/cgroup"
    return ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh", DLAUNCH]


def test_auto_and_cpu_keep_to_a_quota_and_a_number_does_not(run, cpu_cgroup):
    (cpu_cgroup / "cpu.cfs_quota_us").write_text((cpu_cgroup / "cpu.cfs_period_us").read_text())
    inside = ["sh", "-c", f'echo $$ >{cpu_cgroup}/cgroup.procs; exec "$@"', "sh", DLAUNCH]
    for count, ranks in (("auto", ["0"]), ("cpu", ["0"]), (2, ["0", "1"])):
        assert run.spawn(*inside, "--nproc-per-node", count, "printenv", "RANK").finish().lines == ranks


def test_auto_is_the_least_of_the_quota_and_the_allowed_cpus(run):
    allowed = len(os.sched_getaffinity(0))
    for quota, ranks in (("150000", 1), ("max", allowed), ("900000000", allowed)):
        inside = in_stand_in_cgroup(run, {"cpu.max": f"{quota} 100000"})
        assert len(run.spawn(*inside, "--nproc-per-node", "auto", "printenv", "RANK").finish().lines) == ranks


@pytest.mark.parametrize(("killed", "takes_all"), [(0, "1"), (1, "1"), (1, "0")])
def test_memory_is_named_for_a_lost_node_where_a_kill_takes_the_container(run, killed, takes_all):
    inside = in_stand_in_cgroup(run, {"memory.oom.group": takes_all})
    flags = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    pods = [run.spawn(*inside, *flags, "--node-rank", node, *LISTEN, "TERM=0") for node in range(2)]
    for pod in pods:
        pod.ready(1)
    pods[killed].signal(signal.SIGKILL)
    error = pods[1 - killed].finish(125).err
    assert "lost " in error and ("may have run out of memory" in error) == (takes_all == "1")
