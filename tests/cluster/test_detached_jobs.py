"""Detached jobs on several hosts, with real sshd, tmux and Slurm."""

import re
import shlex
import shutil
import subprocess

import pytest

from support.cluster import RESEARCHER
from support.detached import DEBUGGED, UNTIL_END, new_id
from support.processes import await_exit
from support.tmux import Tmux
from support.wire import frame

COLLEAGUE = RESEARCHER + 1


class Researcher:
    """The ordinary account, with a folder to work in."""

    def __init__(self, run, cluster):
        self.run, self.cluster, self.job = run, cluster, new_id()
        del run.env["XDG_STATE_HOME"]
        self.folder = cluster.home / self.job
        self.folder.mkdir()
        shutil.chown(self.folder, RESEARCHER)
        (self.folder / "debug.py").write_text(DEBUGGED)
        self.variables = [f"PATH={cluster.folder}/bin:/usr/bin:/bin", "PYTHON_EXEC=/usr/bin/python3"]

    def on(self, host):
        return [*self.cluster.as_researcher(host), "env", "-C", self.folder, *self.variables]

    def spawn(self, host, *words, **options):
        return self.run.spawn(*self.on(host), *words, **options)

    def ssh(self, host, command, *flags, **options):
        remote = f"cd {self.folder}; export {' '.join(self.variables)}; {command}"
        return self.spawn("login", "ssh", *flags, host, remote, **options)

    def ctl(self, host, command, *words, code=0):
        return self.spawn(host, "dlaunchctl", command, self.job, *words).finish(code)

    def detach(self, *words):
        return shlex.join(["dlaunch", "--detach", "--rdzv-id", self.job, *map(str, words)])

    def end(self, host):
        (self.folder / "end").write_text("0")
        log = self.ctl(host, "logs", "-f")
        assert f"job '{self.job}' exited 0" in log.err
        return sorted(re.findall(r"^last (\d+)", log.out, re.M))


@pytest.fixture
def user(run, hosts):
    return Researcher(run, hosts)


def test_ssh_returns_and_the_log_is_read_from_any_host_of_that_home(user, hosts):
    login = user.ssh("node01", user.detach("--hosts", "node02,node03", *UNTIL_END), stdin=subprocess.PIPE)
    assert login.finish().out == user.job + "\n"
    assert re.search(r"^1 +1 +node03 ", user.ctl("node01", "status").out, re.M)
    assert "was detached on node01; run this there" in user.ctl("node04", "status", code=1).err
    assert "only the dlaunch on node01 has a way to rank 1" in user.ctl("node03", "attach", "--rank", "1", code=1).err
    elsewhere = user.spawn("node03", "env", "XDG_STATE_HOME=/absent", "dlaunchctl", "logs", user.job)
    assert "keeps its log on node01" in elsewhere.finish(1).err
    assert user.end("node03") == user.end("node04") == ["0", "1"]
    hosts.await_no_agents()


def test_the_job_outlives_a_dropped_login(user):
    command = user.detach("--hosts", "node01,node02", *UNTIL_END) + "; echo shell $$; exec sleep 600"
    login = user.ssh("node01", command, "-tt", stdin=subprocess.PIPE)
    shell = int(login.wait_for(r"shell (\d+)\s")[0])
    login.popen.kill()
    await_exit(shell)
    assert user.end("node01") == ["0", "1"]


def test_pdb_on_another_host_which_stopped_before_anybody_came(run, user):
    user.ssh("node01", user.detach("--hosts", "node02,node03", "debug.py")).finish()
    user.spawn("node01", "dlaunchctl", "logs", "-f", user.job).wait_for("rank 1 on node03 waits for input")
    tmux = Tmux(run, user.on("login"))
    tmux.enter(f"ssh -t node01 {user.cluster.dlaunchctl} attach {user.job} --rank 1; echo code $?")
    tmux.wait_for(r"^\(Pdb\)$")
    tmux.enter("p host")
    tmux.wait_for("'node03'$")
    tmux.enter("c")
    tmux.wait_for(r"done 1\n(.*\n)+code 0$")
    assert "exited 0" in user.ctl("node01", "logs", "-f").err


def test_peers_keep_their_own_logs_and_terminals(user):
    flags = ["--nnodes", 2, "--master-addr", "node01", "--node-rank"]
    for login in [user.ssh(f"node0{rank + 1}", user.detach(*flags, rank, "debug.py")) for rank in range(2)]:
        assert login.finish().out == user.job + "\n"
    assert "only the dlaunch on node02 has a way to rank 1" in user.ctl("node01", "attach", "--rank", "1", code=1).err
    user.ssh("node02", f"echo c | dlaunchctl attach {user.job} --rank 1").finish()
    logs = [user.ctl(host, "logs", "-f").out for host in ("node01", "node02")]
    assert [re.findall(r"done (\d)", log) for log in logs] == [["0"], ["1"]]


def test_another_user_can_neither_read_nor_attach(run, user, hosts):
    user.ssh("node01", user.detach("--nproc-per-node", 2, "debug.py")).finish()
    user.spawn("node01", "dlaunchctl", "logs", "-f", user.job).wait_for("waits for input")
    rank = re.search(r"^1 .* (\d+) +waits for input", user.ctl("node01", "status").out, re.M)[1]
    folder = hosts.home / ".local/state/dlaunch/jobs"
    identity = ["setpriv", f"--reuid={COLLEAGUE}", f"--regid={RESEARCHER}", "--clear-groups"]

    def colleague(*words, code=1):
        """Of the same group, and even with the researcher's HOME."""
        return run.spawn(*hosts.on("node01"), *identity, "env", "-C", "/", f"HOME={hosts.home}", *words).finish(code)

    for command in ("logs", "attach", "status", "stop"):
        assert "you have no job" in colleague(hosts.dlaunchctl, command, user.job).err
    assert user.job not in colleague(hosts.dlaunchctl, "jobs", "--all", code=0).out
    assert "cannot keep the job's log" in colleague(hosts.dlaunch, "--detach", "true", code=125).err
    terminal = hosts.shell("node01", f"readlink /proc/{rank}/fd/0").strip()
    for path in (max(folder.iterdir()), terminal):
        assert "Permission denied" in colleague("head", "-c1", path).err

    (port,) = set(re.findall(rf"@(dlaunch-job-{RESEARCHER}-\S+)", hosts.shell("node01", "cat /proc/net/unix")))
    knock = f"""
import contextlib, socket
with socket.socket(socket.AF_UNIX) as port, contextlib.suppress(ConnectionError):
    port.connect({chr(0) + port!r})
    port.sendall({frame(6, 0, 1)!r})  # An AttachRequest for rank 1.
    print(port.recv(9).hex(), end="")
"""
    assert colleague("/usr/bin/python3", "-c", knock, code=0).out == ""
    assert user.spawn("node01", "/usr/bin/python3", "-c", knock).finish().out != ""
    user.ctl("node01", "stop")


def test_in_a_slurm_allocation(run, slurm):
    user = Researcher(run, slurm)
    commands = f"printf 'p host\\nc\\n' | dlaunchctl attach {user.job} --rank 1 && dlaunchctl logs -f {user.job}"
    job = user.spawn("login", "salloc", "-w", "node[01-02]", "sh", "-c", f"{user.detach('debug.py')} && {commands}")
    assert "'node02'" in job.finish().out and f"job '{user.job}' exited 0" in job.err
    assert re.search(r"warning: the detached job is killed when the script or the shell of .* job \d+ ends", job.err)
    task = user.spawn("login", "srun", "-N2", "dlaunch", "--detach", "true").finish(2)
    assert "--detach makes no sense in a task of srun" in task.err
