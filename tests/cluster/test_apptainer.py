"""Real Apptainer, as an ordinary user: ranks inside it, and dlaunch inside it under srun."""

import json
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.cluster import cluster_of
from support.containers import RECORDED_FAILURE, Apptainer, finish_saving, heard
from support.peers import ALL_REDUCE, assert_all_reduced
from support.processes import MARK, PROGRAMS

# One worker runs them all, and so makes one copy of Apptainer.
pytestmark = pytest.mark.xdist_group("apptainer")

VARIABLES = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_USE_AGENT_STORE",
    "TORCHELASTIC_RESTART_COUNT",
)
PASS_VARIABLES = ["--env", ",".join(f"{name}=%{{{name}}}" for name in VARIABLES)]
WHERE = r"""
import os, sys
os.write(1, f"{os.environ['RANK']} {os.uname().nodename} {os.getuid()} {sys.executable}\n".encode())
"""


@pytest.fixture(scope="module")
def apptainer():
    with tempfile.TemporaryDirectory(prefix="apptainer-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Apptainer(Path(folder))


def researcher_on(run, cluster):
    """Fills the ordinary user's home with programs, and returns how to start that user's commands on login."""
    shutil.copy(ALL_REDUCE, cluster.home / "train.py")
    shutil.copy(PROGRAMS / "listen.py", cluster.home)
    (cluster.home / "where.py").write_text(WHERE)
    (cluster.home / "fail.py").write_text(RECORDED_FAILURE)
    run.env["PATH"] = "/usr/bin:/bin"
    return lambda *words: run.spawn(*cluster.as_researcher("login"), *words)


@pytest.fixture
def researcher(run, slurm):
    before = set(slurm.home.iterdir())
    yield researcher_on(run, slurm)
    for path in set(slurm.home.iterdir()) - before:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def debian_torch(old_torch, run):
    """The image has Debian's PyTorch, and its own Python."""
    del run.env["PYTHON_EXEC"]


def test_ranks_over_ssh_run_the_images_python(slurm, researcher, apptainer):
    job = researcher(slurm.dlaunch, "--hosts", "node[01-02]", *apptainer.wrap(), "where.py").finish()
    assert job.lines == [f"{rank} node0{rank + 1} 4242 /opt/bin/python3" for rank in (0, 1)] and job.messages == ""


def test_pytorch_in_an_allocation_with_the_variables_passed_into_a_clean_container(
    slurm, researcher, apptainer, debian_torch
):
    job = researcher("salloc", "-N2", slurm.dlaunch, *apptainer.wrap("--cleanenv", *PASS_VARIABLES), "train.py")
    assert_all_reduced(2, job.finish())
    assert "warning" not in job.err


@pytest.mark.parametrize("by_option", [True, False], ids=["--wrap", "as the program"])
def test_a_clean_environment_gets_a_warning_and_a_hint(slurm, researcher, apptainer, by_option):
    words = apptainer.wrap("--cleanenv") if by_option else [*apptainer.exec("--cleanenv"), "python3"]
    job = researcher(slurm.dlaunch, *words, "where.py").finish(1)
    assert "apptainer --cleanenv keeps RANK from the program" in job.err
    assert all(name in job.err.split("hint: a container with a clean environment")[1] for name in VARIABLES)


def test_a_private_tmp_does_not_hide_the_error(slurm, researcher, apptainer, debian_torch):
    def fail(*flags):
        wrap = apptainer.wrap("--contain", "--bind", f"{slurm.home}/fail.py:/opt/fail.py", *flags)
        researcher(slurm.dlaunch, "--hosts", "node01", "--report", "report.json", *wrap, "/opt/fail.py").finish(1)
        return json.loads((slurm.home / "report.json").read_text())["cause"]

    hidden, bound = fail(), fail("--bind", "%{DLAUNCH_TMPDIR}")
    assert hidden["exception"] == bound["exception"] == "ValueError: the real error"
    assert "--bind %{DLAUNCH_TMPDIR}" in hidden["hint"] and bound["hint"] is None


@pytest.mark.parametrize("flags", [[], ["--pid"]], ids=["plain", "--pid"])
def test_ranks_get_each_signal_once_and_time_to_save(run, slurm, researcher, apptainer, flags):
    options = ["--hosts", "node[01-02]", "--shutdown-timeout", "1h", *apptainer.wrap(*flags)]
    job = researcher(slurm.dlaunch, *options, "listen.py", "ALRM=0")
    job.ready(2)
    job.signal(signal.SIGUSR1)
    job.wait_for("got USR1", 2)
    job.signal(signal.SIGTERM)
    job.wait_for("got TERM", 2)
    finish_saving(run, job)
    assert heard(job) == [f"got {name} {rank}" for name in ("ALRM", "TERM", "USR1") for rank in (0, 1)]


def test_nothing_is_left_after_sigkill(run, slurm, researcher, apptainer):
    job = researcher(
        slurm.dlaunch,
        *apptainer.wrap(
            "--containall", "--env", f"RANK=0,{MARK}=%{{{MARK}}}", "--bind", f"{slurm.home}/listen.py:/opt/listen.py"
        ),
        "/opt/listen.py",
    )
    job.ready(1)
    job.signal(signal.SIGKILL)
    run.await_nothing_left()


@pytest.mark.parametrize("flags", [[], ["--contain", "--pid"]], ids=["plain", "--contain --pid"])
def test_dlaunch_inside_it_under_srun_is_one_job(slurm, researcher, apptainer, flags):
    inside = apptainer.exec(*flags, "--bind", f"{slurm.folder}/bin,{slurm.home}")
    job = researcher("srun", "-N2", *inside, slurm.dlaunch, "--nproc-per-node", 2, slurm.home / "where.py").finish()
    assert [line.split()[:3] for line in job.lines] == [
        [str(rank), f"node0{rank // 2 + 1}", "4242"] for rank in range(4)
    ]


def test_pytorch_with_dlaunch_inside_it_under_srun(slurm, researcher, apptainer, debian_torch):
    assert_all_reduced(2, researcher("srun", "-N2", *apptainer.exec(), slurm.dlaunch, "train.py").finish())


def check_warning_of_separate_jobs(cluster, researcher, apptainer, flag):
    inside = [*apptainer.exec(flag, "--bind", f"{cluster.folder}/bin"), cluster.dlaunch]
    warning = "has dropped Slurm's variables, so each task runs a job of its own"
    assert researcher("srun", "-N2", *inside, "true").finish().err.count(warning) == 2
    assert warning not in researcher("srun", *inside, "--standalone", "true").finish().err
    assert warning not in researcher(*inside, "true").finish().err


def test_cleanenv_under_srun_is_noticed(slurm, researcher, apptainer):
    check_warning_of_separate_jobs(slurm, researcher, apptainer, "--cleanenv")


def test_containall_under_srun_is_noticed_where_slurm_uses_cgroups(run, apptainer):
    if not Path("/sys/fs/cgroup/freezer").is_dir():
        pytest.skip("this machine has no cgroup v1 freezer")
    with cluster_of(2, "--slurm=cgroup") as cluster:
        check_warning_of_separate_jobs(cluster, researcher_on(run, cluster), apptainer, "--containall")


def test_dlaunch_inside_it_in_a_job_script_says_what_to_do(slurm, researcher, apptainer):
    without_tools = [*apptainer.exec(), "env", "PATH=/opt/bin"]
    in_slurm = researcher("salloc", "-N2", *without_tools, slurm.dlaunch, "where.py").finish(125)
    assert "srun is not in PATH" in in_slurm.err and "--wrap" in in_slurm.err
    # PBS is only its variables here. Its spool folder is not in the image.
    pbs = ["PBS_JOBID=1", "PBS_NODEFILE=/var/spool/pbs/aux/1"]
    in_pbs = researcher(*without_tools, *pbs, slurm.dlaunch, "where.py").finish(2)
    assert "If this is a container, run dlaunch outside it, with --wrap" in in_pbs.err
