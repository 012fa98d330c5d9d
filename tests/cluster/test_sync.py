"""--sync, with real sshd, rsync and git."""

import fcntl
import json
import os
import re
import shutil
import signal

import pytest

from support.cluster import NODE_HOME, RESEARCHER
from support.peers import only_programs, require

LIST = ("sh", "-c", "find . ! -type d | cut -c3-")
GIT = "git -c user.name=Tester -c user.email=tester@example.invalid -c protocol.file.allow=always"


class Project:
    """A folder in the researcher's home on login."""

    def __init__(self, run, cluster, name="project"):
        require("rsync", "git")
        self.run, self.cluster, self.path = run, cluster, cluster.home / name
        self.path.mkdir(parents=True)
        os.chown(self.path, RESEARCHER, RESEARCHER)

    def spawn(self, *words, **options):
        return self.run.spawn(*self.cluster.as_researcher("login"), "env", "-C", self.path, *words, **options)

    def shell(self, script):
        self.spawn("sh", "-ec", script).finish()

    def launch(self, *arguments, hosts="node01", sync=".", **options):
        return self.spawn(self.cluster.dlaunch, "--hosts", hosts, "--sync", sync, *arguments, **options)

    def copy(self, host="node01"):
        (folder,) = (path for path in (self.cluster.home_on(host) / ".dlaunch/sync").iterdir() if path.is_dir())
        return folder


@pytest.fixture
def code(run, rented):
    return Project(run, rented)


def sent(job):
    return int(re.search(r"(\d+) files? to send", job.err)[1])


def test_what_git_does_not_ignore_is_sent_and_the_job_runs_there(code):
    code.shell(
        f"""
        mkdir ../library; cd ../library; git init -q; echo '*.o' >.gitignore; touch lib.py
        git add .; {GIT} commit -qm 1
        cd ../project; git init -q; {GIT} submodule -q add ../library vendor; touch vendor/lib.o vendor/new.py
        git init -q nested; touch nested/inner.py
        mkdir src data; printf '*.log\\ndata/\\n' >.gitignore; touch src/a.py src/a.log data/big kept.log gone
        printf '#!/bin/sh\\npwd' >run; chmod +x run; ln -s src/a.py link
        git add run gone; git add -f kept.log; rm gone; touch '#odd' ';odd' './-a b*'
        """
    )
    expected = [".gitignore", ".gitmodules", "kept.log", "link", "nested/inner.py", "run", "src/a.py"]
    expected += ["vendor/.gitignore", "vendor/lib.py", "vendor/new.py", "#odd", ";odd", "-a b*"]
    assert code.launch(*LIST, hosts="node01,node02").finish().lines == sorted(expected * 2)
    job = code.launch("./run").finish()
    assert job.out == f"{NODE_HOME}/.dlaunch/sync/{code.copy().name}\n" and job.out.strip() in job.err
    assert os.readlink(code.copy() / "link") == "src/a.py" and code.copy().parent.stat().st_mode & 0o777 == 0o700

    # A part of a repository, and a part that it ignores.
    assert code.launch(*LIST, sync="src").finish().lines == ["a.py"]
    assert code.launch(*LIST, sync="data").finish().lines == ["big"]


def test_a_folder_that_is_no_repository_still_has_its_gitignore(code):
    code.shell("mkdir sub; echo '*.pt' >.gitignore; echo '!keep.pt' >sub/.gitignore; touch a.py a.pt sub/keep.pt")
    assert code.launch(*LIST).finish().lines == [".gitignore", "a.py", "sub/.gitignore", "sub/keep.pt"]
    assert not (code.path / ".git").exists()


def test_a_second_launch_sends_what_changed_removes_what_went_and_keeps_what_the_job_wrote(rented, code):
    code.shell("mkdir old out; for name in same edited old/a out/a last.pt best.pt turns; do echo 1 >$name; done")
    writes = "echo job | tee new.pt out/new.pt last.pt best.pt"
    assert sent(code.launch("sh", "-c", writes).finish()) == 7

    # With nothing to send, rsync does not log in.
    logins = rented.logins("node01")
    job = code.launch("true").finish()
    assert sent(job) == 0 and rented.logins("node01") == logins + 1
    assert "node01 keeps what was written there later: best.pt, last.pt" in job.err

    # The edit leaves size and date as they were.
    code.shell("echo 2 >edited; touch -r same edited; rm -r old out best.pt turns; mkdir turns; echo 2 >turns/a")
    job = code.launch("grep", "-r", "", ".").finish()
    assert sent(job) == 2 and not (code.copy() / "old").exists()
    ours, theirs = ["edited:2", "same:1", "turns/a:2"], ["best.pt:job", "last.pt:job", "new.pt:job", "out/new.pt:job"]
    assert job.lines == sorted(f"./{line}" for line in ours + theirs)

    (code.copy() / "same").unlink()
    code.shell("touch last.pt; rm -r turns; echo 3 >turns")
    assert code.launch("cat", "same", "last.pt", "turns").finish().out == "1\n1\n3\n"


def test_an_older_file_of_the_same_name_does_not_replace_what_the_job_wrote(code):
    code.shell("echo 1 >best.pt; touch -d yesterday best.pt")
    code.launch("sh", "-c", "echo job | tee best.pt last.pt").finish()
    code.shell("chmod +x best.pt; echo 1 >last.pt; touch -d yesterday last.pt; touch new")
    for _ in range(2):
        job = code.launch("cat", "best.pt", "last.pt").finish()
        assert job.out == "job\njob\n" and "keeps what was written there later: best.pt, last.pt" in job.err
    code.shell("touch best.pt; rm last.pt")
    assert code.launch("cat", "best.pt", "last.pt").finish().out == "1\njob\n"


def test_a_transfer_that_broke_off_does_not_make_the_jobs_file_one_to_delete(rented, code):
    code.shell("touch train.py")
    code.launch("sh", "-c", "echo job >last.pt").finish()
    code.shell("echo 1 | tee last.pt arrived.pt; mkdir ../bin; ln -s /bin/false ../bin/rsync")
    # A stand-in for an rsync that fails after one file.
    code.launch("true", env={"PATH": f"{rented.home}/bin:/usr/bin"}).finish(125)
    shutil.copy2(code.path / "arrived.pt", code.copy())
    code.shell("echo '*.pt' >.gitignore")
    assert code.launch(*LIST).finish().lines == [".gitignore", "last.pt", "train.py"]


def test_neither_the_home_nor_a_repository_that_git_cannot_read_is_sent(rented, code):
    for folder in ("..", "../.."):
        assert "--sync would send all of your home" in code.launch("true", sync=folder).finish(2).err
    code.shell("git init -q; echo .env >.git/info/exclude; touch .env train.py")
    os.chown(code.path / ".git", 0, 0)
    assert "dubious ownership" in code.launch("true").finish(125).err
    assert not list(rented.home_on("node01").rglob(".env"))


def test_a_shared_folder_may_change_during_the_login(rented, code):
    code.shell("mkdir ../bin; touch train.py train.log")
    # This git writes to the log in the second listing, once the log's stamp has been taken.
    code.shell("git init -q; git init -q z; touch z/a")
    wrapper = rented.home / "bin/git"
    wrapper.write_text('#!/bin/sh\ncase "$2" in */z*) echo line >>train.log;; esac\nexec /usr/bin/git "$@"\n')
    wrapper.chmod(0o755)
    job = code.launch("pwd", hosts="researcher@login", env={"PATH": f"{wrapper.parent}:/usr/bin"}).finish()
    assert job.out == f"{code.path}\n" and (code.path / "train.log").read_text() == "line\n"


def test_the_plan_shows_the_folder_and_the_doctor_sends_it(rented, code):
    code.shell("touch file")
    assert f"sync:    {code.path}\n" in code.launch("--dry-run", "true").finish().out
    assert json.loads(code.launch("--dry-run=json", "true").finish().out)["sync"] == str(code.path)
    there = rented.tmp_on("node01") / os.path.relpath(rented.dlaunchctl, "/tmp")
    there.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(rented.dlaunchctl, there)
    code.spawn(rented.dlaunchctl, "doctor", "--hosts", "node01", "--sync", ".").finish()
    assert (code.copy() / "file").exists()


def test_links_that_the_job_leaves_lead_nothing_out_of_the_folder(rented, code):
    code.shell("mkdir -p changed/deep removed; echo 1 | tee changed/deep/a removed/a file hard")
    links = """
        mkdir -p ~/outside; cp -pr changed removed file ~/outside; ln hard ~/outside/hard; rm -r changed removed file
        ln -s ~/outside/changed ~/outside/removed ~/outside/file .
    """
    code.launch("sh", "-ec", links).finish()
    code.shell("rm -r removed; echo 22 | tee changed/deep/a changed/new file hard")
    assert code.launch("cat", "changed/deep/a", "changed/new", "file", "hard").finish().out == "22\n" * 4

    outside = rented.home_on("node01") / "outside"

    def contents():
        return {str(path.relative_to(outside)): path.read_text() for path in outside.rglob("*") if path.is_file()}

    untouched = dict.fromkeys(["changed/deep/a", "removed/a", "file", "hard"], "1\n")
    assert contents() == untouched

    copy = code.copy()
    shutil.rmtree(copy)
    copy.symlink_to(NODE_HOME / "outside")
    assert "as the folder for --sync" in code.launch("true").finish(125).err
    assert contents() == untouched


def test_two_projects_of_one_name_and_launches_at_once_keep_apart(run, rented):
    projects = [Project(run, rented, f"{owner}/project") for owner in ("one", "two")]
    for number, project in enumerate(projects):
        project.shell(f"for name in $(seq 50); do echo {number} >$name; done; touch only{number}")
    show = ("sh", "-c", "echo only* $(cat [0-9]* | uniq -c)")
    jobs = [(number, project.launch(*show)) for _ in range(2) for number, project in enumerate(projects)]
    for number, job in jobs:
        assert job.finish().out == f"only{number} 50 {number}\n"
    assert sum(sent(job) for _, job in jobs) == 2 * 51


def test_paths_and_variables_follow_the_code_or_give_way_to_the_nodes_own(rented, code):
    show = "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv, dict(os.environ)]))"
    code.shell(f"mkdir src bin data; echo data >.gitignore; touch src/a bin/a data/a; echo '{show}' >show.py")
    (rented.home_on("node01") / ".bashrc").write_text("export PATH=/usr/sbin:/usr/bin LD_LIBRARY_PATH=/opt/own\n")
    (rented.tmp_on("node01") / code.path.relative_to("/tmp") / "data").mkdir(parents=True)
    here, venv = code.path, rented.folder / "bin"
    env = {
        "PATH": f"{venv}:{here}/bin:/usr/bin:/usr/sbin:/bin",
        "PYTHONPATH": f"{here}/src:{venv}",
        "LD_LIBRARY_PATH": venv,
        "VIRTUAL_ENV": venv,
        "CONDA_PREFIX": venv,
        "CONDA_SHLVL": 1,
        "OUT": "/not/yet/made",
    }
    arguments = [f"--out={here}/runs", f"{here}/data", f"{here}2"]
    command = [rented.dlaunch, "--hosts", "node01", "--sync", ".", "--chdir", "src", "-x", f"MINE={here}"]
    assignments = [f"{name}={value}" for name, value in env.items()]
    job = code.spawn(*assignments, *command, f"{here}/show.py", *arguments).finish()
    there = NODE_HOME / ".dlaunch/sync" / code.copy().name
    directory, argv, variables = json.loads(job.out)
    assert directory == variables["PWD"] == f"{there}/src"
    assert argv == [f"{there}/show.py", f"--out={there}/runs", f"{here}/data", f"{here}2"]
    hook, variables["PYTHONPATH"] = variables["PYTHONPATH"].split(":", 1)
    assert hook.endswith("/dlaunch-python-hook")
    assert {name: variables.get(name) for name in [*env, "MINE"]} == {
        **dict.fromkeys(env),
        "PATH": f"{there}/bin:/usr/sbin:/usr/bin:/bin",
        "PYTHONPATH": f"{there}/src",
        "LD_LIBRARY_PATH": "/opt/own",
        "OUT": "/not/yet/made",
        "MINE": str(there),
    }

    from_above = [*rented.as_researcher("login"), rented.dlaunch, "--hosts", "node01", "--sync", "project"]
    for name in ("show.py", "project/show.py"):
        assert json.loads(code.run.spawn(*from_above, name).finish().out)[0] == str(there)


def test_a_host_that_shares_the_folder_runs_in_it_and_one_with_a_twin_gets_a_copy(run, rented, code):
    code.shell("echo 1 >file")
    twin = rented.tmp_on("node01") / code.path.relative_to("/tmp")
    shutil.copytree(code.path, twin)
    # With a user, even this host is reached by ssh.
    lines = code.launch("pwd", hosts="researcher@login,node01,10.77.0.254").finish().lines
    assert lines == sorted([str(code.path)] * 2 + [f"{NODE_HOME}/.dlaunch/sync/{code.copy().name}"])
    assert not (rented.home / ".dlaunch").exists()


def test_under_a_scheduler_nothing_is_copied(run, slurm):
    run.script("project/file", "")
    command = ["salloc", "-N2", slurm.dlaunch, "--sync", "project", "pwd"]
    assert run.spawn(*slurm.on("login"), *command).finish().lines == [str(run.folder / "project")] * 2


def test_what_stands_in_the_way_is_named(run, rented, code):
    assert "--sync finds no file in" in code.launch("true").finish(125).err
    code.shell("head -c 3000000 /dev/urandom >file")
    error = code.spawn(rented.dlaunch, "--hosts", "node01", "true").finish(125).err
    assert "cannot enter the working directory" in error and "`--sync .`" in error
    for folder in ("absent", "file", "/"):
        assert "--sync takes the folder of a project" in code.launch("true", sync=folder).finish(2).err

    only_ssh = f"PATH={only_programs(run, 'ssh')['PATH']}"
    job = run.spawn(
        *rented.on("login"), "env", only_ssh, rented.dlaunch, "--hosts", "node01", "--sync", code.path, "true"
    )
    assert "--sync needs rsync, which is not in PATH on login" in job.finish(125).err

    rented.hide("node02", "rsync")
    error = code.launch("true", hosts="node02").finish(125).err
    assert "--sync needs rsync, which is not in PATH on node02; install it there" in error

    small = f"mkdir -p {NODE_HOME}/.dlaunch; mount -n -t tmpfs -o size=1m,uid={RESEARCHER} none {NODE_HOME}/.dlaunch"
    rented.as_login_sees("node01", small)
    error = code.launch("echo", "ran").finish(125).err
    assert "agent on node01: rsync could not send" in error and "No space left" in error
    rented.as_login_sees("node01", f"mount -n -o remount,size=8m {NODE_HOME}/.dlaunch")
    assert code.launch("wc", "-c", "file").finish().out == "3000000 file\n"


def test_each_wait_is_named_and_ctrl_c_ends_it(run, rented, code):
    code.shell("echo 1 >file")
    code.launch("true").finish()
    code.shell("echo 2 >file")

    def interrupt(words):
        job = code.launch("echo", "ran")
        job.wait_for(rf"missing: node01 \(node01: {words}\)")
        job.signal(signal.SIGINT)
        assert job.finish(130).out == ""

    with open(f"{code.copy()}.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        interrupt("waiting for another transfer to the same folder")

    # A stand-in for an rsync that is slow.
    home = rented.home_on("node01")
    (home / ".bashrc").write_text("PATH=~/bin:$PATH\n")
    (home / "bin").mkdir()
    (home / "bin/rsync").write_text("#!/bin/sh\ncat >/dev/null\n")
    (home / "bin/rsync").chmod(0o755)
    interrupt("sending 1 file with rsync")
    rented.await_no_agents()
    run.await_nothing_left()

    (home / "bin/rsync").unlink()
    assert code.launch("cat", "file").finish().out == "2\n"


def test_rsyncs_login_is_tried_again_if_a_busy_server_drops_it(rented, code):
    # A stand-in for one drop, in the words that test_ssh.py gets from a real sshd.
    code.shell("mkdir ../bin; touch file")
    wrapper = rented.home / "bin/ssh"
    wrapper.write_text("""#!/bin/sh
        case "$*" in *--server*) mkdir ~/dropped 2>/dev/null && {
            echo kex_exchange_identification: Connection closed by remote host >&2; exit 255; };;
        esac
        exec /usr/bin/ssh "$@"
    """)
    wrapper.chmod(0o755)
    (rented.home_on("node01") / ".bashrc").write_text("echo Welcome\n")
    assert code.launch("ls", env={"PATH": f"{wrapper.parent}:/usr/bin"}).finish().out == "file\n"
    assert (rented.home / "dropped").exists()
