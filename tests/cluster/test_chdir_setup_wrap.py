"""--chdir, --setup and --wrap, over real sshd."""

import os
import shutil
import signal

import pytest

from support.containers import finish_saving, heard
from support.peers import LISTEN, require, require_modules_command


@pytest.fixture
def launch(run, hosts):
    return lambda *arguments, **options: run.spawn(*hosts.on("login"), hosts.dlaunch, *arguments, **options)


@pytest.fixture
def own_folders(hosts):
    """Each host has a /run of its own. node01 and node02 get /run/work, and login gets /run/launch."""
    folders = [hosts.folder / "hosts" / name for name in ("node01/run/work", "node02/run/work", "login/run/launch")]
    for folder in folders:
        folder.mkdir()
    yield folders
    for folder in folders:
        shutil.rmtree(folder)


def test_neither_side_needs_the_others_folder(run, hosts, own_folders):
    from_login = [*hosts.on("login"), "env", "-C", "/run/launch", hosts.dlaunch, "--chdir", "/run/work"]
    job = run.spawn(*from_login, "--hosts", "node[01-02]", "--report", "report", "sh", "-c", "echo $PWD; touch ran")
    assert job.finish().lines == ["/run/work"] * 2
    assert [[file.name for file in folder.iterdir()] for folder in own_folders] == [["ran"], ["ran"], ["report"]]


def test_the_host_that_lacks_the_folder_is_named(launch, own_folders):
    job = launch("--hosts", "node[01-03]", "--chdir", "/run/work", "echo", "ran").finish(125)
    assert "cannot enter the working directory '/run/work' on node03: No such file" in job.err and job.out == ""


def test_a_tilde_is_the_nodes_home(hosts, launch):
    job = launch("--hosts", "node01,researcher@node02", "--chdir=~", "pwd").finish()
    assert job.lines == [f"{hosts.folder}/home", str(hosts.home)]


def test_setup_runs_once_on_each_node_and_is_no_word_of_ssh(run, hosts, launch):
    spy = run.script("path/ssh", f'#!/bin/sh\necho "$@" >> {run.folder}/words\nexec {shutil.which("ssh")} "$@"\n')
    text = """export WHERE="$(hostname) it's"; echo $WHERE >> count"""
    env = {"PATH": f"{spy.parent}:{run.env['PATH']}"}
    job = launch("--hosts", "node01:2,node02", "--setup", text, "printenv", "WHERE", env=env).finish()
    assert job.lines == ["node01 it's", "node01 it's", "node02 it's"]
    assert sorted((run.folder / "count").read_text().splitlines()) == ["node01 it's", "node02 it's"]
    assert "node02" in (words := (run.folder / "words").read_text()) and "WHERE" not in words


def test_an_ordinary_user_loads_a_module_that_only_the_nodes_have(run, hosts, own_folders):
    require_modules_command()
    for folder in own_folders[:2]:
        (folder / "tool").write_text(f"#%Module\nsetenv TOOL {folder.parents[1].name}\n")

    def load(nodes):
        flags = ["--hosts", nodes, "--setup", "module use /run/work && module load tool"]
        return run.spawn(*hosts.as_researcher("login"), hosts.dlaunch, *flags, "printenv", "TOOL")

    assert load("node[01-02]").finish().lines == ["node01", "node02"]
    job = load("node[01-03]").finish(125)
    assert "--setup failed on node03: 'module load tool' ended with code 1" in job.err and "  | " in job.err
    assert job.out == ""


def test_one_nodes_failure_ends_the_slow_setup_of_another(run, hosts, launch):
    os.mkfifo(run.folder / "gate")
    text = "if [ $(hostname) = node01 ]; then echo > gate; sleep 600; else cat gate; false; fi"
    assert "--setup failed on node02" in launch("--hosts", "node[01-02]", "--setup", text, "true").finish(125).err
    run.await_nothing_left()


def test_the_node_with_the_slow_setup_is_named_and_ctrl_c_ends_it(run, launch):
    job = launch("--hosts", "node[01-02]", "--setup", "[ $(hostname) = node01 ] || sleep 600", "true")
    job.wait_for("node02 is waiting for --setup, at 'sleep 600'")
    job.signal(signal.SIGINT)
    job.finish(130)
    run.await_nothing_left()


@pytest.mark.parametrize("option", [["--chdir", "/run/work"], ["--setup", "cd /run/work"]], ids=["--chdir", "--setup"])
def test_a_spare_takes_the_place_of_a_node_that_cannot_be_prepared(launch, own_folders, option):
    job = launch("--hosts", "node03,node[01-02]", "--nnodes", 2, "--spares", 1, *option, "hostname").finish()
    assert job.lines == ["node01", "node02"]


def test_only_a_node_with_a_wrapped_rank_needs_the_wrapper(run, launch, own_folders):
    require("strace")
    shutil.copy(shutil.which("strace"), own_folders[1])
    flags = ["--hosts", "node03,node02", "--wrap", "/run/work/strace -o /run/work/trace.%{RANK}"]
    assert launch(*flags, "--wrap-ranks", 1, "hostname").finish().lines == ["node02", "node03"]
    assert "node02" in (own_folders[1] / "trace.1").read_text()
    assert "cannot find '/run/work/strace' of --wrap on node03" in launch(*flags, "hostname").finish(127).err


@pytest.mark.parametrize("wrapper", ["setsid -w", "sh -c '\"$@\"; true' sh"])
def test_a_program_whose_wrapper_dies_of_slurms_term_gets_it_once_and_time_to_save(run, slurm, wrapper):
    words = [slurm.dlaunch, "--shutdown-timeout", "1h", "--wrap", wrapper, *LISTEN, "ALRM=0"]
    job = run.spawn(*slurm.on("login"), "srun", "--job-name=saving", *words)
    job.ready(1)
    slurm.shell("login", "scancel --name=saving --signal=TERM")
    job.wait_for("got TERM")
    run.run("sh", "-c", "(trap '' TERM; sleep 600 &)")  # Takes as long as a mere leftover is given.
    finish_saving(run, job, code=None)
    assert heard(job) == ["got ALRM 0", "got TERM 0"]
