"""PBS and LSF. Neither has a package, so their starters are stand-ins that use ssh."""

import os
import signal
import stat
from pathlib import Path

import pytest

from support.peers import DESCRIBE, LISTEN, assert_all_reduced, column, described
from support.processes import PROGRAMS, ROOT, await_condition
from support.roles import SHOW, job_file


@pytest.fixture
def in_job(run, hosts):
    """Runs a command on node01, as the script of a job with these variables."""

    def start(variables, *command, starters=True):
        path = ":".join([f"{hosts.folder}/bin", *[str(PROGRAMS)] * starters, run.env["PATH"]])
        return run.spawn(*hosts.on("node01"), *command, env={**variables, "PATH": path})

    return start


def pbs(run, *lines):
    nodefile = run.script("aux/7.login", "".join(line + "\n" for line in lines), 0o644)
    return {"PBS_JOBID": "7.login", "PBS_NODEFILE": nodefile, "PBS_TASKNUM": 1, "PBS_O_WORKDIR": run.folder}


def tickets(hosts):
    return list((hosts.folder / "home").glob(".dlaunch-ticket-*"))


def test_pytorch_with_the_example_pbs_script(run, in_job, project):
    login_shell = 'export PBS_O_PATH=$PATH; PATH=/usr/bin:/bin exec bash "$0"'
    job = in_job(pbs(run, "node01", "node02"), "sh", "-c", login_shell, ROOT / "configs/train.pbs")
    assert_all_reduced(2, job.finish())


def test_roles_share_out_the_nodes_of_a_pbs_job(run, in_job):
    words = job_file(run, {"command": SHOW}, a={"nnodes": 2}, b={})
    job = in_job(pbs(run, "node01", "node02", "node03"), "dlaunch", *words).finish()
    assert job.lines == ["has a 0/2 node01 all", "has a 1/2 node02 all", "has b 0/1 node03 all"]


@pytest.mark.parametrize(
    ("ncpus", "threads", "expected"),
    [(2, None, ["1", "1"]), (2, 2, ["2", "3"]), (2, 5, ["5", "5"]), (1, 1, ["1", "1"])],
    ids=["unset", "left alone", "set", "set to one"],
)
def test_what_the_script_does_with_omp_num_threads_holds_on_every_host(run, in_job, ncpus, threads, expected):
    variables = {**pbs(run, "node01", "node02"), "NCPUS": ncpus, "OMP_NUM_THREADS": threads}
    ranks = described(in_job(variables, "dlaunch", "--nproc-per-node", 2, *DESCRIBE).finish())
    assert column(ranks[::2], "OMP_NUM_THREADS") == expected


@pytest.mark.parametrize(
    ("listed", "flags"),
    [(["node02", "node03"], []), (["node02", "node03"], ["--launcher", "ssh"]), (["node02"], [])],
)
def test_a_first_chunk_without_cpus_runs_no_rank(run, in_job, listed, flags):
    ranks = described(in_job({**pbs(run, *listed), "PBS_NODENUM": 0}, "dlaunch", *flags, *DESCRIBE).finish())
    assert [rank["host"] for rank in ranks] == listed


@pytest.mark.parametrize("has_read_key", [False, True])
def test_an_agent_that_starts_after_the_job_has_ended_says_nothing(run, hosts, in_job, has_read_key):
    # A stand-in for a pbsdsh whose task is slow to start. It keeps the ticket, for an agent that had already read it.
    slow = run.script("slow/pbsdsh", '#!/bin/sh\ncp "$7" kept; echo "$7" >path; exec sleep 600')
    job = in_job(pbs(run, "node01", "node02"), "sh", "-c", f"PATH={slow.parent}:$PATH exec dlaunch true")
    path = run.folder / "path"
    ticket = Path(await_condition(lambda: path.exists() and path.read_text().strip(), "the task's command"))
    job.signal(signal.SIGTERM)
    job.finish(143)
    if has_read_key:
        os.mkfifo(ticket)
    agent = run.spawn(*hosts.on("node02"), hosts.dlaunch, "--agent", 1, ticket)
    if has_read_key:
        with open(ticket, "wb") as pipe:
            ticket.unlink()
            pipe.write((run.folder / "kept").read_bytes())
    assert agent.finish(125).err == ""


def test_a_home_that_is_not_shared_is_named_by_the_launcher(run, hosts, in_job):
    # /run is each host's own.
    job = in_job(pbs(run, "node01", "node02"), "env", "HOME=/run", "dlaunch", "true").finish(125)
    assert "agent on node02" in job.err and "/run/.dlaunch-ticket-" in job.err and "is that folder shared?" in job.err


@pytest.mark.parametrize("starters", [True, False], ids=["pbsdsh", "ssh"])
def test_one_agent_per_host_with_the_scripts_environment(run, hosts, in_job, starters):
    variables = {**pbs(run, "node01", "node01", "node03", "node01", "node02", "node03"), "EXPORTED": "x"}
    ranks = described(in_job(variables, "dlaunch", *DESCRIBE, starters=starters).finish())
    assert [rank["host"] for rank in ranks] == ["node01", "node03", "node02"]
    assert {(rank["cwd"], rank["umask"], rank["env"]["EXPORTED"]) for rank in ranks} == {(str(run.folder), 0o22, "x")}
    assert column(ranks[1:], "PBS_NODENUM") == (["1", "2"] if starters else [None, None])
    assert tickets(hosts) == []


def test_an_exit_code_comes_back_although_pbsdsh_drops_it(run, in_job):
    job = in_job(pbs(run, "node01", "node02"), "dlaunch", "sh", "-c", "[ $RANK = 0 ] || { echo why >&2; exit 7; }")
    assert job.finish(7).messages.startswith("why\ndlaunch: rank 1 on node02")


def test_qdel_on_the_first_host_reaches_every_rank(run, hosts, in_job):
    job = in_job(pbs(run, "node01", "node02", "node03"), "dlaunch", *LISTEN, "TERM=0")
    job.ready(3)
    assert tickets(hosts) == []
    job.signal(signal.SIGTERM)
    assert job.finish(143).out.count("got TERM") == 3


def test_a_task_that_never_starts_is_reported(run, hosts, in_job):
    job = in_job(pbs(run, "node01", "node02"), "sh", "-c", f"cp {hosts.dlaunch} /run/dlaunch; exec /run/dlaunch true")
    assert "agent on node02" in job.finish(125).err and "exit status 254" in job.err
    assert tickets(hosts) == []


def test_the_key_file_is_private_and_gone_after_a_stop(run, hosts, in_job):
    stuck = run.script("stuck/pbsdsh", "#!/bin/sh\nexec sleep 600")
    job = in_job(pbs(run, "node01", "node02"), "sh", "-c", f"PATH={stuck.parent}:$PATH exec dlaunch true")
    job.wait_for("missing: node02")
    assert [stat.S_IMODE(ticket.stat().st_mode) for ticket in tickets(hosts)] == [0o600]
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert tickets(hosts) == []


def test_without_a_home_the_key_file_is_in_the_working_directory(run, hosts, in_job):
    job = in_job(pbs(run, "node01", "node02"), "env", "HOME=/absent", "dlaunch", hosts.hello).finish()
    assert len(job.lines) == 2 and list(run.folder.glob(".dlaunch-ticket-*")) == []


def test_pytorch_in_tasks_of_pbsdsh(run, hosts, in_job, project, torch):
    variables = pbs(run, "node01", "node02")
    settings = run.script("pbs.conf", f"PBS_HOME={run.folder}\n")
    task = f"env PBS_CONF_FILE={settings} PYTHON_EXEC={torch} {hosts.dlaunch} {run.folder}/train.py"
    assert in_job(variables, "sh", "-c", f"pbsdsh -n 0 -- {task} & pbsdsh -n 1 -- {task}; wait").finish().out == ""
    assert_all_reduced(2, run.spawn("cat", f"{variables['PBS_NODEFILE']}.out").finish())


def test_pytorch_under_lsf(in_job, project):
    assert_all_reduced(2, in_job({"LSB_JOBID": 1, "LSB_MCPU_HOSTS": "node01 8 node02 8 "}, "dlaunch", "train").finish())


def test_an_ordinary_user_under_pbs(run, hosts):
    (hosts.home / "nodes").write_text("node01\nnode02\n")
    (hosts.folder / "bin/pbsdsh").write_bytes((PROGRAMS / "pbsdsh").read_bytes())
    (hosts.folder / "bin/pbsdsh").chmod(0o755)
    env = {"PBS_JOBID": 1, "PBS_NODEFILE": hosts.home / "nodes", "PATH": f"{hosts.folder}/bin:/usr/bin:/bin"}
    try:
        assert len(run.spawn(*hosts.as_researcher("node01"), "dlaunch", hosts.hello, env=env).finish().lines) == 2
    finally:
        (hosts.folder / "bin/pbsdsh").unlink()
