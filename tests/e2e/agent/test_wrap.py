"""--wrap, with real strace, gdb and bubblewrap."""

import json
import os
import shlex
import signal
import socket
import sys

import pytest

from support.containers import RECORDED_FAILURE, finish_saving, heard
from support.peers import DESCRIBE, LISTEN, column, described, only_programs, require
from support.processes import await_condition, await_exit

HOST = socket.gethostname()
BWRAP = "bwrap --dev-bind / /"


def words_of(run, command, *flags):
    """What a wrapper is given, with the rest of `command` as its own arguments."""
    job = run.run("--wrap", f"{shlex.join(map(str, DESCRIBE))} {command}", *flags)
    return described(job)[0]["argv"], job.messages


@pytest.mark.parametrize(
    "command",
    [
        "a  b\tc\nd",
        "'a b' \"c d\" e\\ f",
        "'' \"\" a''b",
        r"""'a\b' "a\b\"\\\$" \' "it's" '$HOME `id` | ;'""",
        "a\\\nb",
    ],
)
def test_quotes_mean_what_they_mean_to_a_shell(run, command):
    expected = run.spawn("sh", "-c", "printf '%s\\0' " + command.replace("c\nd", "c d")).finish().out.split("\0")[:-1]
    assert words_of(run, command, "true", "x y") == ([*expected, "true", "x y"], "")


def test_no_shell_runs_and_a_warning_says_so(run):
    words, messages = words_of(run, '$HOME "$(touch injected)" ; * > injected', "true")
    assert words == ["$HOME", "$(touch injected)", ";", "*", ">", "injected", "true"]
    assert "no shell runs --wrap, so its '$' stays" in messages and not (run.folder / "injected").exists()


def test_placeholders_are_the_ranks_variables(run):
    wrapper = "env A=%{RANK}/%{WORLD_SIZE}/${local_rank} B=%{MINE} C=%{ABSENT}%q{RANK}"
    flags = ["--nproc-per-node", 2, "--setup", "export MINE='a %{RANK}'"]
    job = run.run(*flags, "--wrap", wrapper, *DESCRIBE)
    assert column(described(job), "A", "B", "C") == [(f"{n}/2/{n}", "a %{RANK}", "%{ABSENT}%q{RANK}") for n in (0, 1)]
    assert job.err.count("warning: --wrap has") == 1 and "has '%{ABSENT}', which is no variable" in job.err
    assert words_of(run, "~/x '~/y' a~", "true")[0] == [f"{run.env['HOME']}/x", "~/y", "a~", "true"]


def test_only_the_listed_ranks_are_wrapped_in_every_attempt(run):
    flags = ["--launcher", "local", "--nnodes", 2, "--nproc-per-node", 3, "--max-restarts", 1]
    script = "[ $DLAUNCH_ATTEMPT = 1 ] && echo $RANK $WRAPPED"
    job = run.run(*flags, "--wrap", "env WRAPPED=yes", "--wrap-ranks", "0, 2-3", "sh", "-c", script)
    assert job.lines == ["0 yes", "1", "2 yes", "3 yes", "4", "5"]


@pytest.mark.parametrize(
    ("ranks", "out", "end"), [("1-5", ["", "yes"], "1\n"), ("5", ["", ""], "so no rank is wrapped")]
)
def test_a_list_past_the_worlds_size_earns_a_warning(run, ranks, out, end):
    job = run.run("--nproc-per-node", 2, "--wrap", "env W=yes", "--wrap-ranks", ranks, "sh", "-c", "echo $W")
    assert job.lines == out and "--wrap-ranks names rank 5, but the job's last is 1" in job.err and end in job.err


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--wrap", "env 'A=1"], "--wrap has a ' that is never closed"),
        (["--wrap", "'' env"], "--wrap takes a command"),
        (["--wrap-ranks", "0"], "--wrap-ranks needs a --wrap"),
        *(
            (["--wrap", "env", "--wrap-ranks", ranks], "--wrap-ranks takes ranks")
            for ranks in ("", "a", "3-1", "1-", "0,,1", "1-2-3", "99999999999")
        ),
    ],
)
def test_bad_input_is_refused(run, flags, complaint):
    assert complaint in run.run(*flags, "true", code=2).err


def test_an_empty_wrapper_is_none(run):
    assert run.run("--wrap", "", "--wrap-ranks", 0, "echo", "ran", env={"DLAUNCH_WRAP": "false"}).out == "ran\n"


@pytest.mark.parametrize("ranks", [[], ["--wrap-ranks", 1]], ids=["all", "one"])
@pytest.mark.parametrize(
    ("wrapper", "code", "complaint"),
    [
        ("absent -x", 127, f"cannot find 'absent' of --wrap on {HOST} in PATH"),
        ("./plain", 126, f"'./plain' of --wrap is not executable on {HOST}"),
        ("A=secret env", 127, "where A=... stands; put env before"),
    ],
)
def test_a_missing_wrapper_is_named_and_spends_no_restart(run, ranks, wrapper, code, complaint):
    run.script("plain", "", 0o644)
    job = run.report("--nproc-per-node", 2, "--max-restarts", 3, "--wrap", wrapper, *ranks, "echo", "ran", code=code)
    assert complaint in job.err and (job.out, job.json["restarts"]) == ("", 0)


def test_a_wrapper_that_has_gone_is_named_at_the_restart(run):
    run.script("once", "#!/bin/sh\nrm once; exit 1\n")
    assert "cannot run './once' on" in run.run("--max-restarts", 3, "--wrap", "./once", "true", code=127).err


def test_python_is_given_by_name_so_that_a_container_uses_its_own(run):
    run.script("train.py", "")
    run.script("host/python3", "#!/bin/sh\necho host\n")
    (run.folder / "host/python").symlink_to("python3")
    run.script("image/python3", '#!/bin/sh\necho image "$@"\n')
    env = {"PATH": run.folder / "host"}
    assert run.run("--wrap", "/usr/bin/env", "train", env=env).out == "host\n"
    assert run.run("--wrap", "/usr/bin/env PATH=image", "train", "-a", env=env).out == "image -u train.py -a\n"


def test_a_profiler_gets_the_python_that_the_other_ranks_get(run):
    run.script("train.py", "")
    run.script("first/python3", "#!/bin/sh\necho wrong\n")
    run.script("second/python", "#!/bin/sh\necho right\n")
    flags = ["--nproc-per-node", 2, "--wrap", "/usr/bin/env", "--wrap-ranks", 0]
    assert run.run(*flags, "train.py", env={"PATH": f"{run.folder}/first:{run.folder}/second"}).lines == ["right"] * 2


@pytest.mark.parametrize(
    ("program", "env", "words"),
    [
        (["/opt/train.py"], {}, "python3 -u /opt/train.py"),
        (["-m", "package"], {}, "python3 -u -m package"),
        (["/opt/train.py"], {"PYTHON_EXEC": "/opt/python"}, "/opt/python -u /opt/train.py"),
        (["tool", "a"], {}, "tool a"),
    ],
)
def test_the_host_needs_neither_the_program_nor_python(run, program, env, words):
    assert run.run("--wrap", "echo", *program, env=only_programs(run, "echo") | env).out == words + "\n"


def test_preload_forks_the_ranks_that_are_not_wrapped(run):
    run.script("early.py", "import os\nPID = os.getpid()\n")
    run.script(
        "train.py",
        "import early, os\nprint(' '.join([os.environ['RANK'], str(early.PID != os.getpid()), str(os.getenv('W'))]))\n",
    )
    flags, env = ["--nproc-per-node", 2, "--preload", "early", "--wrap", "env W=yes"], {"PYTHON_EXEC": sys.executable}
    some = run.run(*flags, "--wrap-ranks", 0, "train.py", env=env)
    assert (some.lines, some.messages) == (["0 False yes", "1 True None"], "")
    every = run.run(*flags, "train.py", env=env)
    assert every.lines == ["0 False yes", "1 False yes"] and "--preload is off" in every.err


def test_a_dry_run_shows_the_words(run):
    flags = ["--wrap", "absent -o 'a %{RANK}'", "--wrap-ranks", "0,2-3", "true"]
    assert "wrap:    'absent' '-o' 'a %{RANK}' (ranks 0,2-3)\n" in run.run("--dry-run", *flags).out
    plan = json.loads(run.run("--dry-run=json", *flags).out)
    assert (plan["wrap"], plan["wrap_ranks"]) == (["absent", "-o", "a %{RANK}"], "0,2-3")


def test_strace_writes_a_file_for_each_wrapped_rank_and_passes_the_code_on(run):
    require("strace")
    flags = ["--nproc-per-node", 3, "--wrap", "strace -e trace=write -o trace.%{RANK}", "--wrap-ranks", "0,2"]
    run.run(*flags, "echo", "rank %{RANK}")
    assert {
        path.name: 'write(1, "rank ' + path.name[-1] in path.read_text() for path in run.folder.glob("trace.*")
    } == {
        "trace.0": True,
        "trace.2": True,
    }
    run.run(*flags, "sh", "-c", "[ $RANK != 2 ] || exit 7", code=7)


@pytest.mark.heavy
def test_gdb_shows_where_a_rank_crashed(run):
    require("gdb")
    gdb = "gdb -q -nx -batch -return-child-result -ex run -ex bt --args"
    job = run.run("--wrap", gdb, "sh", "-c", "kill -SEGV $$", code=255)
    assert "SIGSEGV" in job.out and "#0 " in job.out and "kill" in job.out


def test_a_stack_is_the_programs_and_not_the_sandboxs(run):
    require("bwrap", "eu-stack")
    job = run.start("--wrap", BWRAP, "sh", "-c", "echo ready 0 $$; exec sleep 600")
    job.ready(1)
    await_condition(lambda: "nanosleep" in run.ctl("stacks", job.pid).out, "the stack of sleep")


WRAPPERS = [
    "setsid -w",
    "strace -o /dev/null",
    BWRAP,
    f"{BWRAP} --new-session",
    f"{BWRAP} --new-session --unshare-pid",
    f"{BWRAP} --new-session --unshare-pid --die-with-parent",
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_program_gets_each_signal_once_while_other_ranks_still_run(run, wrapper):
    require(wrapper.split()[0])
    flags = ["--nproc-per-node", 2, "--shutdown-timeout", "1h", "--wrap", wrapper, "--wrap-ranks", 0]
    job = run.start(*flags, *LISTEN, "ALRM=0")
    other = job.ready(2)[1]
    job.signal(signal.SIGUSR1)
    job.wait_for("got USR1", 2)
    job.signal(signal.SIGTERM)
    job.wait_for("got TERM", 2)
    os.kill(other, signal.SIGALRM)
    await_exit(other)
    finish_saving(run, job)
    assert heard(job) == [f"got {name} {rank}" for name in ("ALRM", "TERM", "USR1") for rank in (0, 1)]


@pytest.mark.parametrize("outside", ["exec", ""], ids=["alone", "under a script"])
@pytest.mark.parametrize("inside", ["exec", ""], ids=["alone", "over a script"])
def test_a_program_in_a_sandboxs_own_session_gets_term_once_without_the_option(run, outside, inside):
    require("bwrap")
    program = shlex.quote(f"{inside} {shlex.join(map(str, LISTEN))} ALRM=0; true")
    script = f"{outside} {BWRAP} --new-session --unshare-pid sh -c {program}; true"
    job = run.start("--shutdown-timeout", "1h", "sh", "-c", script)
    job.ready(1)
    job.signal(signal.SIGTERM)
    job.wait_for("got TERM")
    finish_saving(run, job)
    assert heard(job) == ["got ALRM 0", "got TERM 0"]


def test_a_private_tmp_does_not_hide_the_ranks_error(run, torch):
    require("bwrap")
    run.script("train.py", RECORDED_FAILURE)
    job = run.report("--wrap", f"{BWRAP} --tmpfs {run.scratch}", "train.py", code=1)
    assert job.json["cause"]["exception"] == "ValueError: the real error" and "| ValueError: the real error" in job.err
    assert "--bind %{DLAUNCH_TMPDIR}" in job.json["cause"]["hint"]


def test_the_heartbeat_file_works_once_its_folder_is_bound(run):
    require("bwrap")
    hidden, touch = f"{BWRAP} --tmpfs {run.scratch}", ["touch", "%{DLAUNCH_HEARTBEAT_FILE}"]
    assert "hint: the rank cannot write to dlaunch's folder" in run.run("--wrap", hidden, *touch, code=1).err
    run.run("--wrap", hidden + " --bind %{DLAUNCH_TMPDIR} %{DLAUNCH_TMPDIR}", *touch)
