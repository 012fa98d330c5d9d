"""The same command lines under real torchrun and under dlaunch."""

import json
import re
import signal
import subprocess

import pytest

from support.peers import (
    LISTEN,
    assert_trained,
    require,
    require_beside,
    require_modules,
)
from support.processes import DLAUNCH, PROGRAMS, free_port

PROGRAM = """
import json, os, sys
rank = os.environ["RANK"]
with open(f"seen-{rank}.json", "w") as file:
    json.dump({"env": dict(os.environ), "argv": sys.argv[1:], "name": __name__}, file)
os.write(1, f"out {rank} loss=1,2\\nout {rank} other\\n".encode())
os.write(2, f"err {rank} warning\\nerr {rank} other\\n".encode())
"""
# What dlaunch adds, and what is made up anew for each job.
OURS = re.compile(r"DLAUNCH_.*|NODE_RANK|NNODES|PMIX?_.*|OMPI_MCA_.*|MPIR_CVAR_PMI_VERSION")
FRESH = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"}


def outcome(run, name, command, lines, env):
    folder = run.folder / name
    run.script(f"{name}/show.py", PROGRAM)
    port = free_port()
    jobs = [run.spawn(command, *line.format(port=port).split(), cwd=folder, env=env) for line in lines]

    def plain(text):
        return re.sub(r"(.*/)?logs/(\w+?|[\w-]{36})_\w{6,8}/", "logs/RUN/", text.replace(str(port), "PORT"))

    console = [
        sorted(re.findall(r"^.*(?:out|err) \d+ .*", getattr(job.finish(), stream), re.M))
        for job in jobs
        for stream in ("out", "err")
    ]
    tree = sorted(
        (plain(f"{path}/"), path.is_file() and sorted(path.read_text().splitlines()))
        for path in folder.glob("logs/*/**/*")
    )
    ranks = [json.loads(path.read_text()) for path in sorted(folder.glob("seen-*"))]
    for rank in ranks:
        variables = {key: value for key, value in rank["env"].items() if not OURS.fullmatch(key) and key != "PWD"}
        error_file = variables["TORCHELASTIC_ERROR_FILE"]
        variables["TORCHELASTIC_ERROR_FILE"] = plain(error_file) if tree else error_file.endswith("error.json")
        fixed = "--master" in lines[0]
        rank["env"] = {key: plain(value) if fixed else bool(value) for key, value in variables.items() if key in FRESH}
        rank["env"] |= {key: value for key, value in variables.items() if key not in FRESH}
    return {"console": console, "tree": tree, "ranks": ranks}


STATIC = "--nnodes=2 --master_addr 127.0.0.1 --master-port {port} --rdzv_id job --log_dir logs --tee 3"
C10D = "--nnodes 1:1 --rdzv-backend c10d --rdzv-endpoint localhost:{port} --rdzv-id seven"


@pytest.mark.parametrize(
    ("lines", "env"),
    [
        (["--stand --nproc_per_node 2 --max_restarts=3 --monitor-interval 1 show.py -x ${{local_rank}} --tee"], {}),
        (["--nproc-per-node 3 --log-dir logs -r3 -t 0:1,2:3 --role trainer --start-method fork -m show"], {}),
        (
            [
                "--nproc-per-node 3 --log-dir logs --tee 3 --local-ranks-filter 0,2 --logs-specs default"
                " --duplicate_stdout_filters loss=1,,2,absent --duplicate-stderr-filters warning"
                " --log-line-prefix-template ${{role_name}}/$rank/${{local_rank}}/$$/$other/${{hostname}}: show.py"
            ],
            {},
        ),
        (["--nproc-per 2 --local_ranks_filter 1 --log-dir logs --event-log-handler null --run-path show.py a"], {}),
        (
            ["-- show.py"],
            {
                "PET_NPROC_PER_NODE": 2,
                "PET_LOG_DIR": "logs",
                "PET_TEE": 1,
                "PET_STANDALONE": 1,
                "PET_SIGNALS_TO_HANDLE": "SIGTERM,SIGUSR1",
                "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": "<${rank}> ",
                "OMP_NUM_THREADS": 2,
            },
        ),
        ([f"{C10D} --rdzv-conf join_timeout=60,read_timeout=60,is_host=1 --shutdown-timeout 5 show.py"], {}),
        ([f"{STATIC} --node_rank {node} --nproc-per-node {node + 1} show.py" for node in (0, 1)], {}),
    ],
    ids=["plain", "redirects", "filters", "run-path", "variables", "c10d", "two nodes"],
)
def test_ranks_logs_and_console_are_the_same(run, each_new_torch, lines, env):
    theirs = outcome(run, "theirs", require_beside(each_new_torch, "torchrun"), lines, env)
    ours = outcome(run, "ours", DLAUNCH, lines, env)
    for their_rank, our_rank in zip(theirs["ranks"], ours["ranks"], strict=True):
        assert re.fullmatch("[^:]*/dlaunch-python-hook/", our_rank["env"].pop("PYTHONPATH"))
        # Importing torch in the launcher sets a few, which its ranks then inherit.
        for name in set(their_rank["env"]) - set(our_rank["env"]):
            assert re.fullmatch("KMP_.*|_.*|TORCHINDUCTOR_CACHE_DIR", name) and their_rank["env"].pop(name)
    assert ours == theirs and ours["ranks"]


# For each of torchrun's switches: arguments, variables, and output that they give only with that switch.
SWITCHES = {
    "--help": ([], {}, "Usage: dlaunch"),
    "--module": (["package.main"], {}, "a module"),
    "--no-python": (["shell.py"], {}, "a shell"),
    "--run-path": (["./executable"], {}, "a Python file"),
    "--standalone": (["sh", "-c", "echo size $WORLD_SIZE"], {"WORLD_SIZE": 4}, "size 1"),
    "--virtual-local-rank": (
        ["sh", "-c", "echo sees $CUDA_VISIBLE_DEVICES"],
        {"CUDA_VISIBLE_DEVICES": "5,2"},
        "sees 2",
    ),
}


def test_every_flag_and_prefix_that_torchrun_takes_means_the_same(run, each_new_torch):
    program = """
import json, torch.distributed.run as run
actions = run.get_args_parser()._option_string_actions
print(json.dumps({flag: action.nargs != 0 for flag, action in actions.items() if flag.startswith("--")}))
"""
    takes_value = json.loads(run.spawn(each_new_torch, "-c", program).finish().out)
    assert len(takes_value) > 50
    run.script("package/main.py", "print('a module')")
    run.script("shell.py", "#!/bin/sh\necho a shell")
    run.script("executable", "#!/bin/true\nprint('a Python file')")
    for arguments, env, output in SWITCHES.values():
        assert output not in run.run(*arguments, env=env, code=None).out

    for flag in takes_value:
        prefixes = (flag[:end] for end in range(3, len(flag) + 1))
        unique = (prefix for prefix in prefixes if sum(other.startswith(prefix) for other in takes_value) == 1)
        name = flag.replace("_", "-")
        for typed in {flag, next(unique, flag)}:
            if takes_value[flag]:
                assert f"dlaunch: {name} needs a value" in run.run(typed, code=2).err
            else:
                arguments, env, output = SWITCHES[name]
                assert output in run.run(typed, *arguments, env=env).out, typed


@pytest.mark.parametrize("name", ["USR1", "USR2", "ALRM", "XCPU"])
def test_a_listed_signal_stops_the_job(run, name):
    number = signal.Signals["SIG" + name]
    for how in ([], ["--launcher", "local"]):
        job = run.start(*how, "--signals-to-handle", f"SIGTERM,SIG{name}", *LISTEN, f"{name}=0")
        job.ready(1)
        job.signal(number)
        assert f"got {name}" in job.finish(128 + number).out


@pytest.mark.full
def test_what_is_new_in_2_16_means_the_same(run, torch_with_tls):
    line = f"{C10D} --rdzv-conf cas_backoff_max_seconds=0.1 --exit_barrier_timeout 30.5 --nproc-per-node 2"
    env = {"HIP_VISIBLE_DEVICES": "5,2", "CUDA_VISIBLE_DEVICES": None}
    command = ["--virtual-local-rank", "--no-python", "sh", "-c", "echo $RANK $LOCAL_RANK $HIP_VISIBLE_DEVICES"]
    for launcher in (require_beside(torch_with_tls, "torchrun"), DLAUNCH):
        job = run.spawn(launcher, *line.format(port=free_port()).split(), *command, env=env).finish()
        assert job.lines == ["0 0 5", "1 0 2"] and "unknown" not in job.err


def test_rdzv_conf_sets_the_timeouts(run):
    flags = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
    job = run.run(*flags, "--rdzv-conf", "join_timeout=0.2,is_host=false,colour=red", "true", code=124)
    assert "never reached" in job.err and "warning: --rdzv-conf colour is unknown" in job.err


def test_rdzv_conf_sets_how_long_a_node_may_be_silent(run):
    peers = run.peers(2, "--rdzv-conf", "keep_alive_interval=3,keep_alive_max_attempt=2", *LISTEN, "TERM=0")
    for peer in peers:
        peer.ready(1)
    peers[1].signal(signal.SIGSTOP)
    assert "no heartbeat for 6 s" in peers[0].finish(125).err


def test_the_first_screen_of_the_help(run):
    screen = run.run("--help").out.splitlines()[:23]
    assert max(map(len, screen)) <= 80
    for part in ("dlaunch train.py", "--nnodes", "--nproc-per-node", "--hostfile", "--max-restarts", "--dry-run"):
        assert any(part in line for line in screen)


def test_completion_in_bash(run):
    require("bash")
    script = run.run("--print-completion", "bash").out + '_dlaunch dlaunch --hang; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash", "-c", script], check=True, capture_output=True).stdout == b"--hang-timeout\n"


@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_frameworks_train(run, new_torch, framework):
    require_modules(new_torch, framework)
    job = run.run("--nnodes", 2, "--launcher", "local", PROGRAMS / f"with_{framework}.py")
    assert_trained(2, job.out)
