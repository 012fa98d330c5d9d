"""Hosts that share no folder with the launcher's, over real sshd."""

import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.cluster import NODE_HOME, RESEARCHER
from support.peers import require
from support.processes import await_condition

BOTH = ("--hosts", "node01,node02")
CACHE = ".cache/dlaunch/copies"
# A rank's parent is its keeper.
AGENTS_PROGRAM = ("sh", "-c", "readlink /proc/$PPID/exe")


def test_the_nodes_see_nothing_of_the_launchers_or_of_each_others(run, rented):
    def ssh(host, script):
        return run.spawn(*rented.as_researcher("login"), "ssh", host, script).finish().out

    assert ssh("node01", "touch mine /tmp/mine /var/tmp/mine; pwd") == f"{NODE_HOME}\n"
    assert (rented.home_on("node01") / "mine").exists() and (rented.tmp_on("node01") / "mine").exists()
    assert ssh("node02", "find ~ /tmp /var/tmp -mindepth 1") == ""


@pytest.fixture
def launch(run, rented):
    """Runs dlaunch as the researcher, in a working directory that every host has."""
    return lambda *arguments, program=rented.dlaunch, env=None: run.spawn(
        *rented.as_researcher("login"), "env", "-C", "/", program, *arguments, env=env
    )


def copy_in(folder, cluster):
    return f"{folder}/copy-{hashlib.sha256(Path(cluster.dlaunch).read_bytes()).hexdigest()}/dlaunch"


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_dlaunch_copies_itself_once_in_one_login_and_mends_a_damaged_copy(rented, launch):
    copy = rented.home_on("node01") / copy_in(CACHE, rented)
    before = rented.logins("node01")
    assert launch(*BOTH, *AGENTS_PROGRAM).finish().lines == [copy_in(NODE_HOME / CACHE, rented)] * 2
    assert rented.logins("node01") == before + 1
    assert files_in(rented.home_on("node01")) == [copy_in(CACHE, rented)] and copy.stat().st_mode & 0o777 == 0o700

    first = copy.stat().st_ino, copy.stat().st_ctime_ns
    launch(*BOTH, "true").finish()
    assert (copy.stat().st_ino, copy.stat().st_ctime_ns) == first

    rented.await_no_agents()
    with copy.open("ab") as file:
        file.write(b"damage")
    launch(*BOTH, "true").finish()
    assert copy.read_bytes() == Path(rented.dlaunch).read_bytes()


def test_several_launches_at_once_leave_one_copy(rented, launch):
    for job in [launch("--hosts", "node01", "echo", "ran") for _ in range(4)]:
        assert job.finish().out == "ran\n"
    assert files_in(rented.home_on("node01")) == [copy_in(CACHE, rented)]


def test_copies_that_have_not_been_used_for_a_month_make_way(rented, launch):
    cache = NODE_HOME / CACHE
    rented.shell(
        "node01",
        f"mkdir -p {cache}/copy-old {cache}/copy-recent; cd {cache}; touch copy-old/dlaunch copy-recent/dlaunch;"
        "touch -d '40 days ago' copy-old copy-incoming.abcdef notes; touch -d '20 days ago' copy-recent;"
        f"chown -R researcher {NODE_HOME}",
    )
    launch("--hosts", "node01", "true").finish()
    assert set(files_in(rented.home_on("node01") / CACHE)) == {copy_in(".", rented)[2:], "copy-recent/dlaunch", "notes"}


def test_a_folder_that_will_not_do_gives_way_to_the_next_and_the_error_lists_them_all(rented, launch):
    own = f"dlaunch.{RESEARCHER}"
    rented.as_login_sees(
        "node01",
        f"mount -n -t tmpfs -o noexec,uid={RESEARCHER} none {NODE_HOME}; mount -n -t tmpfs -o size=1m none /tmp;"
        f"mkdir -m 777 /var/tmp/{own}",
    )
    assert launch("--hosts", "node01", *AGENTS_PROGRAM).finish().lines == [copy_in(f"/dev/shm/{own}", rented)]
    assert rented.as_login_sees("node01", f"find {NODE_HOME} /tmp /var/tmp -type f") == ""

    rented.as_login_sees("node01", "mount -n -t tmpfs -o ro none /dev/shm")
    error = launch("--hosts", "node01", "true").finish(125).err
    for words in ("no folder on node01", "noexec", "No space left", "belongs to somebody else", "Read-only"):
        assert words in error


def test_a_host_of_another_architecture_needs_its_own_dlaunch(rented, launch):
    # A stand-in for uname.
    home = rented.home_on("node01")
    (home / ".bashrc").write_text("PATH=~/bin:$PATH\n")
    (home / "bin").mkdir()
    (home / "bin/uname").write_text('#!/bin/sh\n[ "$1" = -sm ] && echo Linux riscv64 || /bin/uname "$@"\n')
    (home / "bin/uname").chmod(0o755)
    error = launch("--hosts", "node01", "true").finish(125).err
    assert f"node01 is Linux riscv64, and this dlaunch is for Linux {platform.machine()}; install" in error

    shutil.copy(rented.dlaunch, home / "bin")
    assert launch("--hosts", "node01", *AGENTS_PROGRAM).finish().lines == [f"{NODE_HOME}/bin/dlaunch"]


def test_a_host_whose_libraries_do_not_suit_is_reported_in_the_loaders_words(rented, launch):
    # This dlaunch knows the C library by a name that only login has.
    needy = rented.folder / "bin/needy"
    needy.write_bytes(Path(rented.dlaunch).read_bytes().replace(b"libc.so.6\0", b"libC.so.6\0", 1))
    needy.chmod(0o755)
    loaded = subprocess.check_output(["ldd", rented.dlaunch], text=True)
    needy.with_name("libC.so.6").symlink_to(re.search(r"libc\.so\.6 => (\S+)", loaded)[1])
    error = launch("--hosts", "node01", "true", program=needy, env={"LD_LIBRARY_PATH": needy.parent}).finish(125).err
    assert "libC.so.6" in error and "cannot run on node01" in error and "wheel" in error
    assert files_in(rented.home_on("node01")) == []


def test_a_host_with_dlaunch_at_the_same_path_runs_it_unless_it_fails(rented, launch):
    resident = rented.tmp_on("node01") / Path(rented.dlaunch).relative_to("/tmp")
    resident.parent.mkdir(parents=True)
    shutil.copy(rented.dlaunch, resident)
    before = rented.logins("node01")
    assert launch("--hosts", "node01", *AGENTS_PROGRAM).finish().lines == [rented.dlaunch]
    assert rented.logins("node01") == before + 1 and files_in(rented.home_on("node01")) == []

    resident.unlink()
    resident.write_text("#!/bin/sh\necho a stand-in for a dlaunch that is too old >&2; exit 2\n")
    resident.chmod(0o755)
    job = launch("--hosts", "node01", *AGENTS_PROGRAM).finish()
    assert job.lines == [copy_in(NODE_HOME / CACHE, rented)] and job.messages == ""


@pytest.mark.parametrize(
    ("shell", "startup_file"),
    [
        ("bash", ".bashrc"),
        ("zsh", ".zshenv"),
        ("tcsh", ".tcshrc"),
        ("fish", ".config/fish/config.fish"),
        ("busybox", ""),
    ],
)
def test_any_login_shell_and_start_up_files_that_print(rented, launch, shell, startup_file):
    require(shell, "rsync", "git")
    home = rented.home_on("node01")
    if shell == "busybox":
        # Its own versions of sh, head and the others come first.
        (home / "bin").mkdir()
        for applet in ("sh", "cat", "dd", "find", "head", "mktemp", "mv", "sha256sum", "uname"):
            (home / "bin" / applet).symlink_to(shutil.which("busybox"))
        (home / "login").write_text(f'#!{NODE_HOME}/bin/sh\nPATH={NODE_HOME}/bin:$PATH exec sh "$@"\n')
        (home / "login").chmod(0o755)
        rented.set_shell("node01", NODE_HOME / "login")
    else:
        (home / startup_file).parent.mkdir(parents=True, exist_ok=True)
        (home / startup_file).write_text("echo Welcome\nprintf 'no end of line'\n")
        rented.set_shell("node01", shutil.which(shell))
    rented.shell("node01", f"chown -hR researcher {NODE_HOME}")

    awkward = rented.folder / "bin/it's $here! a\\\\b"
    os.link(rented.dlaunch, awkward)
    assert launch("--hosts", "node01", "echo", "ran", program=awkward).finish().out == "ran\n"
    project = rented.home / awkward.name
    project.mkdir()
    (project / "file").write_text("synced\n")
    assert launch("--hosts", "node01", "--sync", project, "cat", "file").finish().out == "synced\n"

    resident = rented.tmp_on("node01") / awkward.relative_to("/tmp")
    resident.parent.mkdir(parents=True)
    shutil.copy(awkward, resident)
    assert launch("--hosts", "node01", *AGENTS_PROGRAM, program=awkward).finish().lines == [str(awkward)]


def test_a_copy_that_is_interrupted_is_named_in_the_roll_call_and_leaves_nothing(rented, launch):
    # A stand-in for head, as slow as a bad line: it passes nothing on, until its input ends.
    home = rented.home_on("node01")
    (home / ".bashrc").write_text("PATH=~/bin:$PATH\n")
    (home / "bin").mkdir()
    (home / "bin/head").write_text("#!/bin/sh\ncat >/dev/null\n")
    (home / "bin/head").chmod(0o755)
    job = launch("--hosts", "node01", "true")
    job.wait_for(r"missing: node01 \(node01: sending dlaunch\)")
    job.signal(signal.SIGINT)
    job.finish(130)
    await_condition(lambda: not files_in(home / CACHE), "the removal of the unfinished copy")


@pytest.mark.full
def test_the_release_at_the_same_path_runs_what_it_can_and_gives_way_to_a_copy_for_the_rest(rented, launch):
    resident = rented.tmp_on("node01") / Path(rented.dlaunch).relative_to("/tmp")
    resident.parent.mkdir(parents=True)
    shutil.copy(Path(os.environ["DLAUNCH_TEST_RELEASE"]) / "dlaunch", resident)
    assert launch("--hosts", "node01", *AGENTS_PROGRAM).finish().lines == [rented.dlaunch]
    (rented.home / "project").mkdir()
    (rented.home / "project/file").touch()
    for flags in (["--chdir", "/tmp"], ["--sync", rented.home / "project"]):
        job = launch("--hosts", "node01", *flags, *AGENTS_PROGRAM).finish()
        assert job.lines == [copy_in(NODE_HOME / CACHE, rented)]


@pytest.mark.parametrize(("there", "stays"), [("whole", True), ("damaged", False)])
def test_a_copy_that_another_host_has_just_installed_is_not_replaced(tmp_path, there, stays):
    script = (Path(__file__).parents[2] / "launcher/ssh/install.sh").read_text()
    functions = script.partition("\nhost=")[0]
    digest = hashlib.sha256(b"whole").hexdigest()
    copy, incoming = tmp_path / f"copy-{digest}/dlaunch", tmp_path / "incoming"
    copy.parent.mkdir()
    copy.write_text(there)
    copy.chmod(0o700)
    incoming.write_text("whole")
    inode = copy.stat().st_ino
    words = ["env", f"hash={digest}", f"incoming={incoming}", "sh", "-c", f'{functions}\ninstall_in "$0"', tmp_path]
    subprocess.run(words, check=True)
    assert copy.read_text() == "whole" and (copy.stat().st_ino == inode) == stays and not incoming.exists()
