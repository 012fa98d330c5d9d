"""dlaunch --detach, and dlaunchctl logs."""

import json
import os
import re
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from support.detached import UNTIL_END, Detached, logs_folder, new_id
from support.peers import missing
from support.processes import DLAUNCH, DLAUNCHCTL, await_condition, await_exit, free_port
from support.tmux import Tmux

ways = pytest.mark.parametrize(
    "how", [["--nproc-per-node", 2], ["--nnodes", 2, "--launcher", "local"]], ids=["one node", "launcher"]
)


def listed(run, job_id):
    jobs = json.loads(run.ctl("jobs", "--all", "--json").out)["jobs"]
    return [job for job in jobs if job["job_id"] == job_id]


def assert_nothing_left(run):
    run.await_nothing_left()
    assert list(logs_folder(run).iterdir()) == []


@ways
def test_it_returns_once_the_ranks_run_and_the_log_outlasts_the_job(run, how):
    job = Detached(run, *how, *UNTIL_END)
    assert re.fullmatch(r"[0-9a-f]{16}\n", job.started.out) and job.started.messages == ""
    assert [rank["pid"] is not None for rank in job.status()["ranks"]] == [True, True]
    follower = job.follow()
    follower.ready(2)
    assert job.ctl("logs").out.count("ready") == 2 and "dlaunchctl:" not in job.ctl("logs").err
    assert json.loads(job.ctl("stacks", "--json").out)["groups"]

    whole = job.end()
    assert whole.out == follower.finish().out == job.ctl("logs").out
    assert sorted(line.split()[:2] for line in whole.lines) == [[word, n] for word in ("last", "ready") for n in "01"]
    assert sorted(whole.messages.splitlines()) == [f"dlaunchctl: job '{job.id}' exited 0", "error 0", "error 1"]
    run.await_nothing_left()


@ways
def test_logs_by_rank_with_labels_and_the_report(run, how):
    script = "echo out $RANK; echo > ran-$RANK; [ $RANK = 0 ] && exec sleep 600; until [ -s ran-0 ]; do sleep 0.1; done"
    job = Detached(run, *how, "--label", "sh", "-c", script + "; echo broken >&2; exit 3")
    one = job.follow("--rank", 1).finish()
    assert re.fullmatch(r"\[1@\S+\] out 1\n", one.out) and re.search(r"^\[1@\S+\] broken$", one.err, re.M)
    assert re.search(r"^dlaunch: rank 1 on .* failed with exit code 3$", one.err, re.M)
    assert f"dlaunchctl: job '{job.id}' exited 3: rank 1 on" in one.err.splitlines()[-1]
    assert (
        len(job.ctl("logs", "--rank", "0,1").lines) == len(run.ctl("logs", "--rank", 0, "--rank", 1, job.id).lines) == 2
    )
    assert "has no output of rank 7" in job.ctl("logs", "--rank", 7).err
    assert "--rank takes a rank's number, and not 'x'" in job.ctl("logs", "--rank", "x", code=2).err


def test_every_byte_is_kept_and_a_reader_may_leave(run):
    data = run.folder / "data"
    data.write_bytes(os.urandom(3 << 20))
    job = Detached(run, "sh", "-c", "cat data; until [ -s end ]; do sleep 0.1; done")
    for reader in ("head -c1", "true"):
        run.spawn("sh", "-c", f'"$0" logs -f {job.id} | {reader}', DLAUNCHCTL).finish()
    assert job.end().raw == data.read_bytes()


@ways
def test_stop_and_the_list_of_ended_jobs(run, how):
    job = Detached(run, *how, *UNTIL_END)
    assert [(entry["state"], entry["exit_code"]) for entry in listed(run, job.id)] == [("running", None)]
    job.ctl("stop")
    assert [(entry["exit_code"], entry["world_size"]) for entry in listed(run, job.id)] == [(143, 2)]
    assert re.search(rf"^{job.id} +\d+ +exited 143 ", run.ctl("jobs", "--all").out, re.M)
    assert job.id not in run.ctl("jobs").out
    assert job.status()["exit_code"] == 143
    assert "has already exited 143" in job.ctl("stop", code=1).err
    assert "its state: exited 143" in job.ctl("attach", code=1).err
    assert f"job '{job.id}' exited 143" in run.ctl("logs").err  # With no name, the latest.
    run.await_nothing_left()


@ways
def test_following_ends_when_the_launcher_is_killed(run, how):
    job = Detached(run, *how, *UNTIL_END)
    follower = job.follow()
    follower.ready(2)
    os.kill(job.status()["pid"], signal.SIGKILL)
    assert re.search(r"was lost: its dlaunch \(pid \d+\) on \S+ was killed", follower.finish().err)
    run.await_nothing_left()
    assert [(entry["state"], entry["exit_code"]) for entry in listed(run, job.id)] == [("lost", 125)]


@ways
@pytest.mark.parametrize(("program", "code"), [("./absent", 127), ("./no-interpreter", 127), ("./no-format", 126)])
def test_a_failure_to_start_is_as_in_the_foreground(run, how, program, code):
    run.script("no-interpreter", "#!/absent\n")
    run.script("no-format", "\0\0\0\0")
    job = run.run("--detach", *how, program, code=code)
    assert job.out == "" and program.removeprefix("./") in job.err
    assert_nothing_left(run)


@ways
def test_what_ranks_wrote_in_a_failed_start_is_shown_before_the_report(run, how):
    job = run.run("--detach", *how, "--label", run.script("no-interpreter", "#!/absent\n"), code=127)
    assert re.search(r"^\[\d@\S+\] dlaunch: cannot run .*\n(.*\n)*dlaunch: rank \d on .* failed", job.err, re.M)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("how", ["peer", "launcher"])
def test_a_signal_during_the_wait_leaves_nothing(run, how, number):
    run.script("bin/ssh", "#!/bin/sh\nexec sleep 600\n")  # A stand-in for a login that hangs.
    flags = {
        "peer": ["--nnodes", 2, "--node-rank", 0, "--master-port", free_port()],
        "launcher": ["--hosts", "localhost,slow.invalid"],
    }[how]
    job = run.start("--detach", *flags, "true", env={"PATH": f"{run.folder}/bin:{run.env['PATH']}"})
    job.wait_for("^dlaunch: waiting for .*1 of 2 nodes joined")
    os.killpg(job.pid, number)
    assert job.finish(-number if number == signal.SIGKILL else 128 + number).out == ""
    assert_nothing_left(run)


def test_the_join_timeout_has_its_code(run):
    flags = ["--nnodes", 2, "--node-rank", 0, "--master-port", free_port(), "--join-timeout", "1"]
    assert "--join-timeout passed" in run.run("--detach", *flags, "true", code=124).err
    assert_nothing_left(run)


def test_peers_have_a_log_each_and_a_pid_for_a_name(run):
    pids = [peer.finish().out.strip() for peer in run.peers(2, "--detach", *UNTIL_END)]
    (run.folder / "end").write_text("0")
    for rank, pid in enumerate(pids):
        assert run.ctl("logs", "-f", pid).out.endswith(f"last {rank}\n")


def test_a_spare_returns_too(run):
    flags = ["--nnodes", 1, "--spares", 1, "--rdzv-id", new_id(), "--daemon", run.daemon().address]
    peers = [run.start("--detach", *flags, *UNTIL_END) for _ in range(2)]
    assert ["waits as a spare" in peer.finish().err for peer in peers].count(True) == 1


def test_a_shell_gets_the_id_even_if_it_passes_its_pipe_on(run):
    shell = run.spawn("sh", "-c", 'id=$("$@" 7>&1); echo "<$id>"', "sh", DLAUNCH, "--detach", *UNTIL_END).finish()
    assert ": running" in run.ctl("status", re.fullmatch(r"<(\w+)>\n", shell.out)[1]).out


@ways
def test_the_job_outlives_its_tmux_pane(run, how):
    name, tmux = new_id(), Tmux(run)
    before = tmux.modes()
    tmux.enter(f"dlaunch --detach --rdzv-id {name} {' '.join(map(str, how))} sh -c '{UNTIL_END[2]}'; echo shell $$")
    shell = int(tmux.wait_for(rf"^{name}\nshell (\d+)")[1])
    assert tmux.modes() == before
    tmux.call("kill-pane")
    await_exit(shell)
    (run.folder / "end").write_text("0")
    assert f"job '{name}' exited 0" in run.ctl("logs", "-f", name).err


@ways
def test_input_comes_from_a_file_or_from_nowhere(run, how):
    program = ["sh", "-c", '[ $RANK = 0 ] || echo "<$(cat)>"']
    with run.script("input", "text\n").open() as file:
        assert Detached(run, *how, "--stdin-rank", 1, *program, stdin=file).follow().finish().out == "<text>\n"
    assert Detached(run, *how, "--stdin-rank", "none", *program).follow().finish().out == "<>\n"


def test_piped_input_is_not_lost_in_silence(run):
    read_end, write_end = os.pipe()
    with open(read_end) as pipe, open(write_end, "w") as writer:
        print("text", file=writer, flush=True)
        assert "a detached job does not read a pipe" in Detached(run, "true", stdin=pipe).started.err


def test_log_files_are_as_in_the_foreground(run):
    job = Detached(run, "--log-dir", "logs", "--tee", 1, "--redirects", 2, "sh", "-c", "echo shown; echo hidden >&2")
    log = job.follow().finish()
    (folder,) = (run.folder / "logs").iterdir()
    assert log.out == "[default0]:shown\n" and "hidden" not in log.err and f":{folder}\n" in log.err
    assert [(folder / "attempt_0/0" / name).read_text() for name in ("stdout.log", "stderr.log")] == [
        "shown\n",
        "hidden\n",
    ]


def test_of_a_reused_id_the_latest_is_meant_and_the_earlier_has_its_pid(run):
    name = new_id()
    for word in ("first", "second"):
        assert Detached(run, "--rdzv-id", name, "echo", word).follow().finish().out == word + "\n"
    assert [run.ctl("logs", job["handle"]).out for job in listed(run, name)] == ["first\n", "second\n"]
    for _ in range(2):
        Detached(run, "--rdzv-id", name, *UNTIL_END)
    assert "name one of these jobs" in run.ctl("logs", name, code=2).err


@pytest.mark.parametrize(
    "text", ["../../../escaped", "/a b/$(touch escaped)", "x" * 5000, "two\nlines\x1b[2J"], ids=len
)
def test_an_id_stays_text(run, text):
    name = new_id() + text
    job = Detached(run, "--rdzv-id", name, "echo", "ran")
    assert job.id == name or ("\n" in name and job.id.isdigit())
    assert job.follow().finish().out == run.ctl("logs", name).out == "ran\n"
    assert "\x1b" not in job.ctl("logs").err + run.ctl("jobs", "--all").out
    (log,) = (path for path in run.folder.rglob("*") if path.is_file())
    assert log.parent == logs_folder(run) and re.fullmatch(r"\d+-[0-9a-f]+\.joblog", log.name)


def test_the_log_is_closed_to_others_whatever_the_umask(run):
    logs_folder(run).mkdir(0o755, parents=True)
    Detached(run, "true", umask=0)
    (log,) = logs_folder(run).iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (log.parent, log)] == [0o700, 0o600]


def test_a_job_that_was_not_detached_says_where_its_output_is(run):
    name = new_id()
    run.start("--rdzv-id", name, "--log-dir", "logs", "--tee", 3, *UNTIL_END).wait_for("ready")
    assert re.search(r"not started with --detach.* log files are in \S+/logs/", run.ctl("logs", name, code=1).err)
    assert "--stdin-rank gives a rank the terminal" in run.ctl("attach", name, code=1).err
    assert f"no log of one in '{logs_folder(run)}'" in run.ctl("logs", new_id(), code=1).err
    assert not logs_folder(run).exists()


def test_old_logs_go_but_not_while_their_job_runs(run):
    running = Detached(run, *UNTIL_END)
    running.follow().wait_for("^(ready|error)", 2)
    (in_use,) = logs_folder(run).iterdir()

    def make(name, days, size=0):
        path = in_use.with_name(name)
        path.touch()
        if size:
            os.truncate(path, size)
        os.utime(path, (time.time() - days * 86400,) * 2)

    def kept():
        Detached(run, "true").follow().finish()
        return sorted(path.stem for path in in_use.parent.iterdir() if not path.name[0].isdigit())

    for name, days in [
        (in_use.name, 40),
        ("notes.txt", 40),
        ("old.joblog", 31),
        ("week.joblog", 7),
        ("day.joblog", 0.9),
    ]:
        make(name, days)
    assert kept() == ["day", "notes", "week"]
    make("huge.joblog", 0.5, 1 << 30)
    assert kept() == ["day", "huge", "notes"] and in_use.exists()


def test_a_folder_that_cannot_take_the_log_stops_the_start(run):
    job = run.run("--detach", "touch", "ran", env={"XDG_STATE_HOME": run.script("file", "")}, code=125)
    assert re.search(r"cannot keep the job's log in .*; set XDG_STATE_HOME to another folder", job.err)
    assert "set HOME or" in run.run("--detach", "touch", "ran", env={"XDG_STATE_HOME": None, "HOME": None}, code=2).err
    assert not (run.folder / "ran").exists()


def test_a_full_disk_costs_output_but_neither_the_job_nor_its_outcome(run):
    if os.geteuid() != 0:
        missing("root, to mount a small disk,")
    state = Path(run.env["XDG_STATE_HOME"])
    state.mkdir()
    mount = f"mount -t tmpfs -o size=1m none {state} && echo mounted && exec sleep 600"
    holder = run.spawn("unshare", "--mount", "sh", "-c", mount)
    holder.wait_for("mounted")
    run.env["XDG_STATE_HOME"] = f"/proc/{holder.pid}/root{state}"
    filler = Path(run.env["XDG_STATE_HOME"]) / "filler"
    filler.write_bytes(bytes(900 << 10))
    # Each line on the terminal is a command for the rank.
    job = Detached(run, "sh", "-c", 'echo before; while read -r line; do eval "$line"; done')
    terminal = job.spawn("attach", stdin=subprocess.PIPE, bufsize=0).popen.stdin

    terminal.write(b"seq 40000\n")
    await_condition(lambda: "could not write it: No space left" in job.ctl("logs").err, "the note on the loss")
    filler.unlink()
    terminal.write(b"echo 'after'\n")
    job.follow().wait_for("^after$|some output before this line is missing: No space left", 2)
    with filler.open("wb", buffering=0) as file:
        file.write(bytes(1 << 20))
    terminal.write(b"seq 40000; exit 7\n")
    log = job.follow().finish()
    assert log.out.startswith("before\n") and f"job '{job.id}' exited 7: rank 0" in log.err

    assert "cannot write the job's log in" in run.run("--detach", "true", code=125).err
    assert len(list(logs_folder(run).iterdir())) == 1


def test_it_is_refused_as_a_containers_first_process(run):
    if os.geteuid() != 0:
        missing("root, for a namespace of process ids,")
    job = run.spawn("unshare", "--pid", "--fork", DLAUNCH, "--detach", "true").finish(2)
    assert "the container ends when this dlaunch does" in job.err


@pytest.mark.parametrize("answer", ["true", "false"])
def test_a_warning_if_logind_kills_at_logout(run, answer):
    if "/user@" in Path("/proc/self/cgroup").read_text():
        pytest.skip("this process is out of logind's reach")
    run.script("bin/busctl", f'#!/bin/sh\n[ "$5" = KillUserProcesses ] && echo b {answer}\n')  # A stand-in.
    job = Detached(run, "true", env={"XDG_SESSION_ID": 7, "PATH": f"{run.folder}/bin:{run.env['PATH']}"})
    assert ("put `systemd-run --user --scope` before dlaunch" in job.started.err) == (answer == "true")


def test_a_warning_on_a_folder_that_goes_at_logout(run):
    assert "TMPDIR is in /run/user" in Detached(run, "true", env={"TMPDIR": "/run/user/absent"}).started.err
