"""--setup, with real bash, Environment Modules and micromamba."""

import json
import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from support.peers import DESCRIBE, LISTEN, column, described, missing, require, require_modules_command, stand_in_gpus
from support.processes import DLAUNCH, SHORT_TIMEOUT, is_alive

FAN_OUT = ["--launcher", "local", "--nnodes", 1]
BOTH_WAYS = pytest.mark.parametrize("mode", [[], FAN_OUT], ids=["alone", "fan-out"])
HOST = socket.gethostname()
# Leaves a process with a session of its own that ignores what it can, and then waits.
SLOW = "(trap '' TERM INT HUP; setsid sleep 600 &); echo half way; touch begun; sleep 600"


@pytest.fixture(autouse=True)
def own_home(run):
    run.env["HOME"] = str(run.folder)


@BOTH_WAYS
def test_ranks_get_exactly_what_it_leaves(run, mode):
    env = {"CHANGED": "old", "GONE": "old", "odd.name": "kept", "BYTES": os.fsdecode(b"\xff"), "PWD": run.folder}
    flags = [*mode, "--rdzv-id", "same", "-x", "EXTRA=x", "--nproc-per-node", 2]
    text = """export NEW=$'two\\nlines=\\n' EMPTY= CHANGED="$CHANGED and $EXTRA"; unset GONE; LOCAL=1
              echo once >> count; set -a; ALL=1"""
    plain = described(run.run(*flags, *DESCRIBE, env=env))
    job = run.run(*flags, "--setup", text, *DESCRIBE, env=env)
    per_launch = {"MASTER_PORT", "TORCHELASTIC_ERROR_FILE", "DLAUNCH_HEARTBEAT_FILE", "PYTHONPATH"}
    per_launch |= {"DLAUNCH_SERVED_RANK", "PMI_FD", "PMIX_NAMESPACE"}
    per_launch |= {name for name in plain[0]["env"] if re.match("PMIX_SERVER_URI|OMPI_MCA_btl_.*_backing", name)}
    for before, after in zip(plain, described(job), strict=True):
        names = {name for name, _ in before["env"].items() ^ after["env"].items()} - per_launch
        changes = {name: after["env"].get(name) for name in names}
        assert changes == {"NEW": "two\nlines=\n", "EMPTY": "", "CHANGED": "old and x", "GONE": None, "ALL": "1"}
    assert (run.folder / "count").read_text() == "once\n" and job.messages == ""


def test_an_exported_function_reaches_a_rank_that_is_a_script(run):
    assert (
        run.run("--setup", 'greet() { echo "hello $1"; }; export -f greet', "bash", "-c", "greet you").out
        == "hello you\n"
    )


def test_several_run_in_one_shell_in_their_order_and_once_for_all_attempts(run):
    texts = ["--setup", "A=1; echo once >> count", "--setup", "", "--setup", "export B=$A$A"]
    job = run.run(*texts, "--max-restarts", 1, "sh", "-c", "echo $B; [ $DLAUNCH_ATTEMPT = 1 ]")
    assert job.out == "11\n11\n" and (run.folder / "count").read_text() == "once\n"


@BOTH_WAYS
def test_it_starts_in_the_working_directory_and_may_leave_another(run, mode):
    run.script("work/env.sh", "cd deeper\n")
    run.script("work/deeper/program", "#!/bin/sh\npwd\n")
    job = run.run(*mode, "--chdir", "work", "--setup", "source env.sh", "--report", "report.json", "program")
    assert job.out == f"{run.folder}/work/deeper\n" and (run.folder / "report.json").exists()


def test_the_program_and_python_are_looked_up_in_the_path_that_it_leaves(run):
    run.script("bin/tool", "#!/bin/sh\necho tool\n")
    run.script("bin/python", '#!/bin/sh\necho python "$@"\n')
    run.script("train.py", "")
    setup = ["--setup", "PATH=$PWD/bin:$PATH"]
    assert run.run(*setup, "tool").out == "tool\n"
    assert run.run(*setup, "train.py").out == "python -u train.py\n"


def test_its_python_beats_the_one_that_pip_installed_dlaunch_for(run):
    for name in ("own", "chosen"):
        run.script(f"{name}/python", f"#!/bin/sh\necho {name}\n")
    # What pip leaves in an environment.
    run.script("own/dlaunch-python", f"#!{run.folder}/own/python\n")
    installed = shutil.copy(DLAUNCH, run.folder / "own")
    run.script("train.py", "")

    def python_under(*flags):
        return run.spawn(installed, *flags, "train.py").finish().out.strip()

    assert python_under("--setup", "PATH=$PWD/chosen:$PATH") == "chosen"
    assert python_under("--setup", "export OTHER=1") == python_under("--wrap", "env") == "own"


def test_preload_imports_under_its_variables(run):
    run.script("lib/early.py", "import os\nSEEN, PID = os.environ['FROM_SETUP'], os.getpid()\n")
    run.script("train.py", "import early, os\nprint(f'{early.SEEN} {early.PID != os.getpid()}')\n")
    text = f"export PYTHONPATH=$PWD/lib FROM_SETUP=yes PYTHON_EXEC={sys.executable}"
    job = run.run("--setup", text, "--preload", "early", "--nproc-per-node", 2, "train.py")
    assert job.lines == ["yes True"] * 2 and job.messages == ""


@BOTH_WAYS
@pytest.mark.parametrize(
    ("text", "how", "output"),
    [
        ("echo out; echo err >&2; exit 3", "'exit 3' ended with code 3", ["out", "err"]),
        ("test -d absent; export LATER=1", "'test -d absent' ended with code 1", []),
        ("true; (exit 4); true", "'( exit 4 )' ended with code 4", []),
        ("f() { echo why; return 5; }\nf && true", "'f' ended with code 5", ["why"]),
        ("absent-command; true", "'absent-command' ended with code 127", ["absent-command: command not found"]),
        ("exit", "'exit' ended the shell", []),
        ("exec true", "'exec true' ended the shell", []),
        ("echo 'open", "it ended with code 2", ["unexpected EOF while looking for matching `''"]),
        ("printf '\\033[2J'; read line", "'read line' ended with code 1", ["\\x1b[2J"]),
    ],
)
def test_a_failure_is_reported_with_its_host_and_output(run, mode, text, how, output):
    job = run.report(*mode, "--setup", text, "echo", "ran", code=125)
    first, *rest = job.json["reason"].splitlines()
    assert first.startswith(f"--setup failed on {HOST}: {how}") and first in job.err
    assert rest == [f"  | {line}" for line in output] and job.out == ""


def test_a_failure_inside_a_sourced_file_or_a_condition_is_none(run):
    run.script("env.sh", "grep absent /dev/null\nexport FROM_FILE=yes\n")
    text = "source env.sh; false || true; [ -f absent ] && exit 1; mkdir made && cd $_"
    assert run.run("--setup", text, "sh", "-c", "echo $FROM_FILE $PWD").out == f"yes {run.folder}/made\n"


def test_a_flood_of_output_is_cut_to_its_end(run):
    job = run.run("--setup", "seq 500000; false", "true", code=125)
    assert job.messages.splitlines()[1:] == [f"dlaunch:   | {number}" for number in range(499989, 500001)]


def test_the_output_of_a_success_is_shown_only_on_request(run):
    assert run.run("--setup", "echo loaded", "true").messages == ""
    assert f"--setup on {HOST} printed:\ndlaunch:   | loaded\n" in run.run("-v", "--setup", "echo loaded", "true").err


def test_a_peers_failure_ends_the_others(run):
    peers = run.peers(2, "--setup", "mkdir first", "echo", "ran")
    assert all("'mkdir first' ended with code 1" in peer.finish(125).err for peer in peers)


@BOTH_WAYS
def test_a_slow_one_has_a_deadline(run, mode):
    job = run.run(*mode, "--join-timeout", 2 * SHORT_TIMEOUT, "--setup", SLOW, "true", code=124)
    assert f"--join-timeout passed while {HOST} was waiting for --setup, at 'sleep 600'" in job.err
    assert "  | half way" in job.err
    run.await_nothing_left()


@BOTH_WAYS
def test_a_slow_one_says_what_it_waits_for_and_obeys_ctrl_c(run, mode):
    job = run.start(*mode, "--heartbeat-timeout", SHORT_TIMEOUT, "--setup", SLOW, "true")
    job.wait_for(f"{HOST} is waiting for --setup, at 'sleep 600'")
    job.signal(signal.SIGINT)
    job.finish(130)
    run.await_nothing_left()


@BOTH_WAYS
def test_nothing_of_it_survives_sigkill(run, mode):
    os.mkfifo(run.folder / "gate")
    job = run.start(*mode, "--setup", "setsid sleep 600 & echo > gate; sleep 600", "true")
    run.spawn("cat", "gate").finish()
    job.signal(signal.SIGKILL)
    run.await_nothing_left()


def test_what_it_starts_lives_through_restarts_and_ends_with_the_job(run):
    text = "(setsid sh -c 'while :; do echo chatter; sleep 1; done' & echo $! > pid)"
    job = run.start("--setup", text, "--max-restarts", 1, *LISTEN, "ALRM=1", "USR1=0")
    os.kill(job.ready(1)[0], signal.SIGALRM)
    job.ready(2)
    assert is_alive(int((run.folder / "pid").read_text()))
    job.signal(signal.SIGUSR1)
    assert "chatter" not in job.finish().out and run.survivors() == []


def test_the_text_is_in_no_command_line_but_the_users(run):
    text = "export TOKEN=secret; cat /proc/$$/cmdline /proc/$PPID/cmdline > seen"
    run.run(*FAN_OUT, "--setup", text, "true")
    seen = (run.folder / "seen").read_text()
    assert "--agent" in seen and "TOKEN" not in seen


@pytest.mark.parametrize(
    ("text", "visible", "warned"),
    [
        ("export CUDA_VISIBLE_DEVICES=2", "2", False),
        ("export CUDA_VISIBLE_DEVICES=0,1,2", "1,2", True),
        ("unset CUDA_VISIBLE_DEVICES", "1,2", True),
    ],
)
def test_it_may_narrow_the_gpu_grant_but_not_widen_it(run, text, visible, warned):
    job = run.run("--setup", text, *DESCRIBE, env=stand_in_gpus("ok ok ok ok", CUDA_VISIBLE_DEVICES="1,2"))
    assert column(described(job), "CUDA_VISIBLE_DEVICES") == [visible] * len(visible.split(","))
    assert ("is ignored, since the node was granted '1,2'" in job.err) == warned


def test_it_cannot_hide_the_grant_behind_hips_variable(run):
    job = run.run("--setup", "export HIP_VISIBLE_DEVICES=0,1", *DESCRIBE, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert column(described(job), "HIP_VISIBLE_DEVICES") == ["1"]


def test_it_cannot_overwrite_the_ranks_own_variables(run):
    text = "export RANK=7 WORLD_SIZE=9 MASTER_PORT=1 OMP_NUM_THREADS=3"
    job = run.run("--setup", text, "--nproc-per-node", 2, *DESCRIBE)
    ranks = described(job)
    assert column(ranks, "RANK", "WORLD_SIZE", "OMP_NUM_THREADS") == [("0", "2", "3"), ("1", "2", "3")]
    assert "1" not in column(ranks, "MASTER_PORT") and "--setup sets MASTER_PORT, RANK, WORLD_SIZE in vain" in job.err


def test_a_limit_that_the_ranks_do_not_get_earns_a_warning(run):
    assert "changes a ulimit or the umask" in run.run("--setup", "ulimit -n 99", "true").err


def test_a_dry_run_shows_it_and_does_not_run_it(run):
    flags = ["--chdir", "absent", "--setup", "touch ran", "true"]
    assert "chdir:   absent\nsetup:   touch ran\n" in run.run("--dry-run", *flags).out
    plan = json.loads(run.run("--dry-run=json", *flags).out)
    assert (plan["chdir"], plan["setup"]) == ("absent", ["touch ran"]) and not (run.folder / "ran").exists()


@pytest.fixture
def modules(run):
    """The first command of a text that can then load the module `tool`."""
    require_modules_command()
    run.script("tool/tool", "#!/bin/sh\necho $TOOL_VERSION $LOADEDMODULES\n")
    run.script("modules/tool/1.0", f"#%Module\nprepend-path PATH {run.folder}/tool\nsetenv TOOL_VERSION 1.0\n")
    return f"module use {run.folder}/modules"


@pytest.mark.parametrize("load", ["module load tool", "set -eu; ml tool", "source env.sh"])
def test_module_load_works_in_a_shell_that_lacks_it(run, modules, load):
    run.script("env.sh", "if command -v module >/dev/null; then module load tool; fi\n")
    assert run.run("--setup", modules, "--setup", load, "tool").out == "1.0 tool/1.0\n"


def test_a_module_that_was_loaded_before_dlaunch_can_be_unloaded(run, modules):
    """Its user's shell is one like zsh, which exports no functions."""
    before = run.run("--setup", f"{modules}; module load tool", *DESCRIBE)
    env = {name: value for name, value in described(before)[0]["env"].items() if "MODULE" in name or "LM" in name}
    env = {name: value for name, value in env.items() if not name.startswith("BASH_FUNC")} | {"TOOL_VERSION": "1.0"}
    assert run.run("--setup", "module unload tool", "sh", "-c", "echo ${TOOL_VERSION-gone}", env=env).out == "gone\n"


def test_a_module_that_is_not_there_fails_the_job(run, modules):
    job = run.run("--setup", f"{modules}; module load absent; module load tool", "tool", code=125)
    assert "'module load absent' ended with code 1" in job.err and "absent" in job.messages.split("  | ", 1)[1]


def activate(run, command, prefix, env):
    run.script("train.py", "import os, sys\nprint(sys.prefix, os.environ['CONDA_PREFIX'])\n")
    job = run.run("--setup", command, "train.py", env=env)
    assert [Path(word).resolve() for word in job.out.split()] == [prefix.resolve()] * 2


@pytest.fixture
def environment(run):
    """A real conda environment, which is also envs/old under ~/root."""
    prefix = Path(os.environ.get("DLAUNCH_TEST_OLDEST_PYTHON") or missing("a conda environment")).parents[1]
    (run.folder / "root/envs").mkdir(parents=True)
    (run.folder / "root/envs/old").symlink_to(prefix)
    return prefix


def write_bashrc(run, text):
    """As Debian's, which leaves a shell that is not interactive at once."""
    run.script(".bashrc", f"case $- in *i*) ;; *) return;; esac\necho welcome\n{text}\n")


def test_micromamba_activate_works_with_micromamba_in_path(run, environment):
    require("micromamba")
    activate(run, f"micromamba activate {environment}", environment, {})


def test_micromamba_activate_works_if_only_bashrc_knows_it(run, environment):
    (run.folder / "micromamba").symlink_to(shutil.which("micromamba") or missing("micromamba"))
    write_bashrc(run, "export MAMBA_EXE=~/micromamba MAMBA_ROOT_PREFIX=~/root")
    activate(run, "micromamba activate old", environment, {"PATH": "/usr/bin:/bin"})


@pytest.mark.full
@pytest.mark.parametrize("known_to", ["PATH", "CONDA_EXE", ".bashrc"])
def test_conda_activate_works(run, environment, known_to):
    conda = Path(os.environ.get("DLAUNCH_TEST_CONDA") or missing("conda"))
    env = {"PATH": "/usr/bin:/bin", "CONDA_ENVS_PATH": run.folder / "root/envs"}
    if known_to == ".bashrc":
        write_bashrc(run, f'eval "$({conda} shell.bash hook)"')
    else:
        env[known_to] = conda if known_to == "CONDA_EXE" else f"{conda.parent}:/usr/bin:/bin"
    activate(run, "conda activate old", environment, env)
    assert "absent" in run.run("--setup", "conda activate absent", "true", env=env, code=125).err.split("  | ", 1)[1]


def test_a_host_without_conda_says_so(run):
    job = run.run("--setup", "conda activate x", "true", env={"PATH": "/usr/bin:/bin"}, code=125)
    assert "conda: not found in PATH or through the shell's start-up files" in job.err
