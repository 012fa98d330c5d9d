"""--chdir and --setup, over real sshd."""

import shutil

import pytest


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
