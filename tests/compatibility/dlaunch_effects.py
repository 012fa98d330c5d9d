"""For each option of dlaunch 0.1.0, a check of what it does that fails when the option is left out.

A check takes `given`, which runs dlaunch with the option in one of its spellings, and the test's Runner.
"""

import json
import os
import re
import signal
import socket
import sys

from compatibility.recorded_agent import JOIN, decode_fields
from support.peers import missing, only_programs
from support.processes import PATIENCE, free_port
from support.topology import two_socket_machine
from support.wire import TORCH_HANDSHAKE, Fields, frame, read_exactly

EFFECTS = {}
SWITCH = None
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1"}
# With echo in Python's place, a rank prints the arguments that Python would get.
ECHO_AS_PYTHON = {"PYTHON_EXEC": "echo"}
BOTH_STREAMS = ["sh", "-c", "echo out; echo other; echo err >&2; echo other >&2"]


def effect(check):
    EFFECTS[check.__name__.removeprefix("check_").replace("_", "-")] = check
    return check


def show(*names):
    return ["sh", "-c", "echo " + " ".join(f"${name}" for name in names)]


def plan(given, value, *flags, **options):
    return json.loads(given(value, *flags, "--dry-run=json", "true", **options).out)


def hosts_of(planned):
    return [(node["host"], node["ranks"]) for node in planned["nodes"]]


def join_sent_with(given, value):
    """For options that the daemon acts on: what a stand-in for it is told."""
    with socket.create_server(("127.0.0.1", 0)) as stand_in:
        stand_in.settimeout(PATIENCE)
        address = f"127.0.0.1:{stand_in.getsockname()[1]}"
        given.start(value, "--daemon", address, "--rdzv-id", "run7", "--nnodes", 2, "true")
        with stand_in.accept()[0] as connection:
            assert read_exactly(connection, 4) == b"DLCH"
            Fields(connection)
            connection.sendall(frame(1, 1, 1, 0))
            return decode_fields(Fields(connection), {"type": int, **JOIN})


def log_file(run, name):
    (path,) = run.folder.glob(f"logs/*/attempt_0/{name}")
    return path.read_text()


@effect
def check_nnodes(given, run):
    assert len(plan(given, 3, "--launcher", "local")["nodes"]) == 3


@effect
def check_nproc_per_node(given, run):
    assert given(3, *show("RANK")).lines == ["0", "1", "2"]


@effect
def check_hosts(given, run):
    assert hosts_of(plan(given, "a:2,b:3")) == [("a", 2), ("b", 3)]


@effect
def check_hostfile(given, run):
    assert hosts_of(plan(given, run.script("hosts", "a slots=2\nb:3\n"))) == [("a", 2), ("b", 3)]


@effect
def check_module(given, run):
    assert given(SWITCH, "package.train", env=ECHO_AS_PYTHON).out == "-u -m package.train\n"


@effect
def check_env(given, run):
    assert given("COLOUR=red", *show("COLOUR")).out == "red\n"


@effect
def check_label(given, run):
    assert given(SWITCH, "echo", "text").out == f"[0@{socket.gethostname()}] text\n"


@effect
def check_log_dir(given, run):
    given("logs", "--tee", 1, "echo", "text")
    assert log_file(run, "0/stdout.log") == "text\n"


@effect
def check_max_restarts(given, run):
    assert given(1, "sh", "-c", "echo $DLAUNCH_ATTEMPT; [ $DLAUNCH_ATTEMPT = 1 ]").lines == ["0", "1"]


@effect
def check_hang_timeout(given, run):
    assert "100 ms" in given("100ms", "sleep", 600, env=only_programs(run, "sleep"), code=124).err


@effect
def check_preload(given, run):
    run.script("heavy.py", "")
    run.script("train.py", "import sys; print('heavy' in sys.modules)")
    assert given("heavy", "train.py", env={"PYTHON_EXEC": sys.executable}).out == "True\n"


@effect
def check_dry_run(given, run):
    assert given(SWITCH, "touch", "ran").out.startswith("start:   this node only\n")
    assert not (run.folder / "ran").exists()


@effect
def check_include(given, run):
    assert hosts_of(plan(given, "b", "--hosts", "a:2,b:3")) == [("b", 3)]


@effect
def check_exclude(given, run):
    assert hosts_of(plan(given, "b", "--hosts", "a:2,b:3")) == [("a", 2)]


@effect
def check_launcher(given, run):
    assert plan(given, "local", "--nnodes", 2)["launcher"] == "local"


@effect
def check_launcher_arg(given, run):
    stand_in = run.script("path/ssh", '#!/bin/sh\necho "$1" > first-argument\nexit 255\n')
    given("-4", "--hosts", "someone@127.0.0.1", "/bin/true", env={"PATH": stand_in.parent}, code=125)
    assert (run.folder / "first-argument").read_text() == "-4\n"


@effect
def check_standalone(given, run):
    assert given(SWITCH, *show("WORLD_SIZE"), env={"WORLD_SIZE": 8}).out == "1\n"


@effect
def check_no_python(given, run):
    run.script("tool.py", "#!/bin/sh\necho by itself\n")
    assert given(SWITCH, "./tool.py", env=ECHO_AS_PYTHON).out == "by itself\n"


@effect
def check_run_path(given, run):
    run.script("tool", "#!/bin/sh\necho by itself\n")
    assert re.fullmatch(r"-u \S*tool\n", given(SWITCH, "./tool", env=ECHO_AS_PYTHON).out)


@effect
def check_env_file(given, run):
    assert given(run.script("variables", "export COLOUR='red'\n"), *show("COLOUR")).out == "red\n"


@effect
def check_store(given, run):
    assert given("rank0", *show("TORCHELASTIC_USE_AGENT_STORE")).out == "False\n"


@effect
def check_per_node(given, run):
    assert given(SWITCH, *show("WORLD_SIZE", "CUDA_VISIBLE_DEVICES"), env=TWO_GPUS).out == "1 0,1\n"


@effect
def check_pass_local_rank(given, run):
    assert given(SWITCH, "echo", "last").out == "--local_rank=0 last\n"


@effect
def check_role(given, run):
    assert given("trainer", *show("ROLE_NAME")).out == "trainer\n"


@effect
def check_gpu_bind(given, run):
    assert given("single", *show("LOCAL_RANK", "CUDA_VISIBLE_DEVICES"), env=TWO_GPUS).lines == ["0 0", "0 1"]


@effect
def check_virtual_local_rank(given, run):
    assert given(SWITCH, *show("LOCAL_RANK", "CUDA_VISIBLE_DEVICES"), env=TWO_GPUS).lines == ["0 0", "0 1"]


@effect
def check_gpus_per_rank(given, run):
    assert given(2, *show("DLAUNCH_DEVICE"), env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"}).lines == ["0", "2"]


@effect
def check_oversubscribe(given, run):
    job = given(SWITCH, "--nproc-per-node", 3, *show("CUDA_VISIBLE_DEVICES"), env=TWO_GPUS)
    assert job.lines == ["0", "0", "1"] and "GPUs granted" not in job.err


@effect
def check_numa_binding(given, run):
    cpus, machine = two_socket_machine(run, [f'type="OSDev" name="nvml{gpu}" osdev_type="1"' for gpu in (0, 1)])
    env = {**TWO_GPUS, "HWLOC_XMLFILE": machine}
    job = given("node", "grep", "Cpus_allowed_list", "/proc/self/status", env=env)
    assert sorted(int(line.split()[1]) for line in job.lines) == cpus


@effect
def check_no_checks(given, run):
    job = given(SWITCH, "--nproc-per-node", 3, "true", env=TWO_GPUS)
    assert re.search("warning: .*3 ranks, but only 2 GPUs granted", job.err)


@effect
def check_node_rank(given, run):
    assert plan(given, 2, "--nnodes", 3)["node_rank"] == 2


@effect
def check_master_addr(given, run):
    assert plan(given, "127.0.0.7", "--nnodes", 2, "--node-rank", 1)["daemon"]["hosts"] == ["127.0.0.7"]


@effect
def check_master_port(given, run):
    port = free_port()
    assert given(port, *show("MASTER_PORT")).out == f"{port}\n"


@effect
def check_rdzv_endpoint(given, run):
    assert plan(given, "127.0.0.7:1234", "--nnodes", 2)["daemon"] == {"hosts": ["127.0.0.7"], "ports": [1234]}


@effect
def check_rdzv_id(given, run):
    assert given("run7", *show("DLAUNCH_JOB_ID")).out == "run7\n"


@effect
def check_rdzv_backend(given, run):
    assert plan(given, "c10d", "--nnodes", 2, "--node-rank", 1, "--rdzv-endpoint", "127.0.0.7")["node_rank"] is None


def first_of_two():
    return ["--nnodes", 2, "--node-rank", 0, "--master-port", free_port()]


@effect
def check_rdzv_conf(given, run):
    assert "--join-timeout passed" in given("join_timeout=0.2", *first_of_two(), "true", code=124).err


@effect
def check_daemon(given, run):
    daemon = run.daemon()
    given(daemon.address, "--rdzv-id", "run7", "true")
    daemon.wait_for("job 'run7' ended with code 0")


@effect
def check_secret_file(given, run):
    key = run.secret()
    assert given(key, "--daemon", run.daemon("--secret-file", key).address, "echo", "admitted").out == "admitted\n"


@effect
def check_network(given, run):
    assert given("lo", *show("GLOO_SOCKET_IFNAME")).out == "lo\n"


@effect
def check_local_addr(given, run):
    assert join_sent_with(given, "127.0.0.7")["addresses"] == ["127.0.0.7"]


@effect
def check_store_allow(given, run):
    if os.geteuid() != 0:
        missing("root, to call the store as another user,")
    job = given.start("127.0.0.0/8", "sh", "-c", "echo port $MASTER_PORT; exec sleep 600")
    (port,) = job.wait_for(r"port (\d+)\n")
    ping = TORCH_HANDSHAKE + b"\x0dpong"
    client = f"import socket; s = socket.create_connection(('127.0.0.1', {port})); s.send({ping!r}); print(s.recv(4))"
    assert run.spawn("/usr/bin/python3", "-IS", "-c", client, user=65534, cwd="/").finish().out == "b'pong'\n"


@effect
def check_spares(given, run):
    assert len(plan(given, 2, "--launcher", "local", "--nnodes", 3)["nodes"]) == 5


@effect
def check_node_multiple(given, run):
    assert given(2, "--launcher", "local", "--nnodes", "1:3", *show("NNODES")).lines == ["2", "2"]


@effect
def check_no_restart_on(given, run):
    assert given("2,42", "--max-restarts", 1, "sh", "-c", "echo ran; exit 42", code=42).out == "ran\n"


@effect
def check_stall_warning(given, run):
    job = given.start("100ms", "--nproc-per-node", 2, "sleep", 600, env=only_programs(run, "sleep"))
    job.wait_for("no output for 100 ms")
    assert job.running()


@effect
def check_join_timeout(given, run):
    assert "--join-timeout passed" in given("200ms", *first_of_two(), "true", code=124).err


@effect
def check_heartbeat_timeout(given, run):
    assert join_sent_with(given, "77s")["heartbeat_timeout"] == 77_000


@effect
def check_shutdown_timeout(given, run):
    job = given.start("100ms", "sh", "-c", "trap '' TERM; echo ready; sleep 25; echo outlived it")
    job.wait_for("ready")
    job.signal(signal.SIGTERM)
    assert job.finish(143).out == "ready\n"


@effect
def check_signals_to_handle(given, run):
    job = given.start("SIGUSR1", "sh", "-c", "trap 'exit 0' USR1; echo ready; sleep 600 & wait")
    job.wait_for("ready")
    job.signal(signal.SIGUSR1)
    job.finish(128 + signal.SIGUSR1)


@effect
def check_redirects(given, run):
    assert given(1, "--log-dir", "logs", "echo", "text").out == ""
    assert log_file(run, "0/stdout.log") == "text\n"


@effect
def check_tee(given, run):
    assert given(1, "--log-dir", "logs", "echo", "text").out == "[default0]:text\n"
    assert log_file(run, "0/stdout.log") == "text\n"


@effect
def check_local_ranks_filter(given, run):
    assert given("0,2", "--nproc-per-node", 3, *show("RANK")).lines == ["0", "2"]


@effect
def check_log_line_prefix_template(given, run):
    assert given("<${rank}>", "--label", "echo", "text").out == "<0>text\n"


@effect
def check_duplicate_stdout_filters(given, run):
    given("out,err", "--log-dir", "logs", "--tee", 3, *BOTH_STREAMS)
    assert log_file(run, "filtered_stdout.log") == "[default0]:out\n"


@effect
def check_duplicate_stderr_filters(given, run):
    given("out,err", "--log-dir", "logs", "--tee", 3, *BOTH_STREAMS)
    assert log_file(run, "filtered_stderr.log") == "[default0]:err\n"


@effect
def check_stdin_rank(given, run):
    with run.script("input", "text\n").open() as file:
        job = given(1, "--nproc-per-node", 2, "sh", "-c", "echo $RANK $(cat)", stdin=file)
    assert job.lines == ["0", "1 text"]


@effect
def check_report(given, run):
    given("report.json", "sh", "-c", "exit 7", code=7)
    assert json.loads((run.folder / "report.json").read_text())["exit_code"] == 7


@effect
def check_verbose(given, run):
    assert "the launch took" in given(SWITCH, "true").err


@effect
def check_quiet(given, run):
    assert given(SWITCH, "--event-log-handler", "console", "true").err == ""


@effect
def check_monitor_interval(given, run):
    """It has no effect but to take its value."""
    assert given(5, "echo", "text").out == "text\n"


@effect
def check_start_method(given, run):
    given("forkserver", "true")
    assert "takes one of spawn, fork, forkserver" in given("other", "true", code=2).err


@effect
def check_event_log_handler(given, run):
    assert "has no effect; --report FILE records the outcome" in given("console", "true").err


@effect
def check_logs_specs(given, run):
    given("default", "true")
    assert "is a Python plug-in" in given("other", "true", code=2).err


@effect
def check_print_completion(given, run):
    assert "complete -o default -F _dlaunch dlaunch" in given("bash").out


@effect
def check_version(given, run):
    assert re.fullmatch(r"dlaunch \d+\.\d+\.\d+\n", given(SWITCH).out)


@effect
def check_help(given, run):
    assert given(SWITCH).out.startswith("Usage: dlaunch [options] PROGRAM [ARGS...]\n")
