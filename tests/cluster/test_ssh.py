"""Host lists and hostfiles, over real sshd."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from support.cluster import RESEARCHER
from support.peers import DESCRIBE, LISTEN, assert_all_reduced, column, described
from support.processes import ROOT, SHORT_TIMEOUT, await_condition, await_exit
from support.tmux import Tmux


@pytest.fixture
def launch(run, hosts):
    return lambda *arguments, on="login", **options: run.spawn(*hosts.on(on), hosts.dlaunch, *arguments, **options)


def test_pytorch_with_the_example_hostfile(launch, project):
    assert_all_reduced(5, launch("--hostfile", ROOT / "configs/hostfile", "train").finish())


def test_pytorch_on_two_nodes_of_two_ranks(launch, project):
    job = launch("--hosts", "node[01-04]", "--nnodes", 2, "--nproc-per-node", 2, "train.py")
    assert_all_reduced(4, job.finish())


def test_hosts_keep_their_order_and_node_0_is_the_master(launch):
    ranks = described(launch("--hosts", "node03:2,node01,10.77.0.2", *DESCRIBE, on="node01").finish())
    assert [rank["host"] for rank in ranks] == ["node03", "node03", "node01", "node02"]
    assert set(column(ranks, "MASTER_ADDR", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")) == {("10.77.0.3", None, None)}


def test_arguments_directory_and_environment_arrive_as_data(run, launch):
    awkward = "a b'c\"$(touch injected)`touch injected`;\n\\*"
    folder = run.folder / awkward
    folder.mkdir()
    node_bound = {"CUDA_VISIBLE_DEVICES": "5", "SSH_AUTH_SOCK": "/mine", "HOSTNAME": "login", "DISPLAY": ":0"}
    node_bound |= dict.fromkeys(["CUDA_MPS_PIPE_DIRECTORY", "XDG_SESSION_ID", "KRB5CCNAME", "PMIX_SERVER_URI"], "mine")
    env = {"MINE": awkward, "BYTES": os.fsdecode(b"\xff"), "VIRTUAL_ENV": "/venv", **node_bound}
    [rank] = described(
        launch("--hosts", "node01", *DESCRIBE, awkward, "", b"\xfe", cwd=folder, env=env, umask=0o27).finish()
    )
    assert (rank["argv"], rank["cwd"], rank["umask"]) == ([awkward, "", os.fsdecode(b"\xfe")], str(folder), 0o27)
    assert column([rank], "MINE", "BYTES", "VIRTUAL_ENV") == [(awkward, env["BYTES"], "/venv")]
    assert rank["env"]["PATH"].startswith(run.env["PATH"])
    assert column([rank], *node_bound) == [(None,) * len(node_bound)]
    assert list(run.folder.rglob("injected")) == []


def test_dlaunch_may_live_at_an_awkward_path(run, hosts):
    copy = hosts.folder / "bin/it's $here"
    os.link(hosts.dlaunch, copy)
    run.spawn(*hosts.on("login"), copy, "--hosts", "node[01-02]", hosts.hello).finish()


def test_the_launchers_gpu_variable_travels_only_on_request(launch):
    def visible(*flags):
        job = launch("--hosts", "node01", *flags, *DESCRIBE, env={"CUDA_VISIBLE_DEVICES": "0"})
        return column(described(job.finish()), "CUDA_VISIBLE_DEVICES"), "add -x CUDA_VISIBLE_DEVICES" in job.err

    assert visible() == ([None], True)
    assert visible("-x", "CUDA_VISIBLE_DEVICES") == (["0"], False)


def test_a_nodes_own_gpu_grant_is_narrowed_but_never_replaced(hosts, launch):
    profile = hosts.folder / "home/.bashrc"
    profile.write_text("export CUDA_VISIBLE_DEVICES=4,5,6")
    try:
        for flags, expected in (
            ([], ["4,5,6"] * 6),
            (["-x", "CUDA_VISIBLE_DEVICES=0"], ["4,5,6"] * 6),
            (["--include", "node02:0,2"], ["4,6"] * 2),
        ):
            job = launch("--hosts", "node[01-02]", *flags, *DESCRIBE, env={"CUDA_VISIBLE_DEVICES": "0"})
            assert column(described(job.finish()), "CUDA_VISIBLE_DEVICES") == expected
    finally:
        profile.unlink()


def test_user_at_host(hosts, launch):
    job = launch("--hosts", "researcher@node01,node02", "sh", "-c", "echo $RANK $(id -u) $HOME", cwd="/tmp").finish()
    assert job.lines == [f"0 {RESEARCHER} {hosts.home}", f"1 0 {hosts.folder}/home"]


def test_a_hosts_own_port_is_used_and_the_users_terminal_and_master_settings_are_not(run, fresh):
    fresh.shell("node01", "/usr/sbin/sshd -p 2222 -o PidFile=none")
    fresh.firewall("node01", "tcp dport 22 reject")
    with open(fresh.folder / "etc/ssh/ssh_config", "a") as settings:
        settings.write(f"RequestTTY force\nControlMaster auto\nControlPath {fresh.folder}/master\n")
    # sshd sets this variable for a login that has a terminal.
    rank = f"echo terminal=$SSH_TTY; test ! -e {fresh.folder}/master"
    hostfile = run.script("hostfile", "node01 port=2222\n")
    job = run.spawn(*fresh.on("login"), fresh.dlaunch, "--hostfile", hostfile, "sh", "-c", rank)
    assert job.finish().out == "terminal=\n"


INTERACTIVE_SETTINGS = """
IgnoreUnknown UseKeychain
UseKeychain yes
RequestTTY yes
RemoteCommand tmux new -A -s main
SessionType none
StdinNull yes
ForkAfterAuthentication yes
LocalForward 127.0.0.1:8888 127.0.0.1:8888
ExitOnForwardFailure yes
PermitLocalCommand yes
LocalCommand cat
LogLevel QUIET
Include /etc/ssh/ssh_config
"""


def test_settings_for_interactive_logins_neither_stop_a_job_nor_hide_why_it_failed(run, hosts, launch):
    settings = f"--launcher-arg=-F{run.script('ssh_config', INTERACTIVE_SETTINGS, 0o600)}"
    assert len(launch(settings, "--hosts", "node[01-02]", hosts.hello).finish().lines) == 2
    assert "Permission denied" in launch(settings, "--hosts", "nobody-here@node01", "true").finish(125).err


@pytest.fixture
def busy_sshd(run, fresh):
    """An sshd on port 2222 of node01 that takes one login at a time, and a `holder` that has that place."""
    settings = (fresh.folder / "etc/ssh/sshd_config").read_text().replace("MaxStartups 200", "MaxStartups 1")
    config = run.script("sshd_config", settings + "LoginGraceTime 0\n")
    sshd = run.spawn(*fresh.on("node01"), "/usr/sbin/sshd", "-De", "-f", config, "-p2222", "-oPidFile=none")
    sshd.wait_for("Server listening on 0.0.0.0")
    hold = (
        "import signal, socket; held = socket.create_connection(('node01', 2222)); print(held.recv(4)); signal.pause()"
    )
    sshd.holder = run.spawn(*fresh.on("node02"), sys.executable, "-uc", hold)
    sshd.holder.wait_for("SSH-")
    return sshd


def counting_ssh(run):
    """The variables that make each real ssh add its exit code to a file, and a function that reads those."""
    codes = run.script("codes", "")
    wrapper = run.script("bin/ssh", f'#!/bin/sh\n/usr/bin/ssh "$@"; code=$?; echo $code >>{codes}; exit $code')
    return {"PATH": f"{wrapper.parent}:{run.env['PATH']}"}, lambda: codes.read_text().split()


@pytest.mark.parametrize(
    "route", [["-p2222"], ["-Jnode01:2222", "-oHostName=node02"]], ids=["at the host", "at a jump host"]
)
def test_a_login_that_is_dropped_past_max_startups_is_tried_again(run, fresh, busy_sshd, route):
    env, codes = counting_ssh(run)
    flags = [f"--launcher-arg={word}" for word in route]
    job = run.spawn(*fresh.on("login"), fresh.dlaunch, *flags, "--hosts", "node01,10.77.0.1", fresh.hello, env=env)
    await_condition(lambda: codes().count("255") >= 2, "two dropped logins")
    busy_sshd.holder.signal(signal.SIGKILL)
    assert len(job.finish().lines) == 2


def test_a_server_that_drops_every_login_is_given_up_and_a_stop_does_not_wait_for_that(run, fresh, busy_sshd):
    env, codes = counting_ssh(run)
    command = [*fresh.on("login"), fresh.dlaunch, "--launcher-arg=-p2222", "--hosts", "node01", "true"]
    stopped, patient = run.spawn(*command, env=env), run.spawn(*command)
    await_condition(codes, "a dropped login")
    stopped.signal(signal.SIGTERM)
    assert "at every try" not in stopped.finish(143).err
    error = patient.finish(125).err
    assert "agent on node01: ssh was dropped before it could log in, at every try for 15 s" in error
    assert "kex_exchange_identification" in error and "MaxStartups" in error


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("-lnobody-here", "Permission denied"),
        ("-p2", "Connection refused"),
        ("-Jnobody-here@node02", "Permission denied"),
        ("-Jnode02:2", "Connection refused"),
    ],
)
def test_a_login_that_is_refused_is_never_tried_again(run, launch, option, words):
    env, codes = counting_ssh(run)
    assert words in launch(f"--launcher-arg={option}", "--hosts", "node01", "true", env=env).finish(125).err
    # ssh starts another for a jump host, by its own path.
    assert codes() == ["255"]


def test_an_ordinary_user_can_do_it_all(run, hosts):
    job = run.spawn(*hosts.as_researcher("login"), hosts.dlaunch, "--hosts", "node[01-04]:2", hosts.hello).finish()
    assert len(job.lines) == 8 and job.messages == "dlaunch: 8 ranks on 4 nodes; node01 runs 2 (from the host list)\n"


@pytest.mark.heavy
def test_more_hosts_than_start_at_once(run, hosts, launch):
    # Every loopback address leads to a host's own sshd; with a user, dlaunch cannot skip the login.
    job = launch("--hosts", "root@127.0.0.[1-100]", hosts.hello, on="node01").finish()
    assert len(job.lines) == 100


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ("nowhere", "Could not resolve hostname nowhere"),
        ("10.77.0.99", "No route to host"),
        ("nobody-here@node02", "Permission denied (publickey)"),
    ],
)
def test_a_host_that_ssh_cannot_enter_is_reported_in_sshs_words(hosts, launch, host, words):
    job = launch("--hosts", f"node01,{host}", "echo", "ran").finish(125)
    assert f"cannot start the agent on {host.split('@')[-1]}: ssh exited with code 255" in job.err
    assert words in job.err and job.out == ""
    hosts.await_no_agents()


def test_nothing_waits_on_a_prompt(run, launch):
    # The cluster's own configuration forbids prompts, so this uses none: ssh would ask about the host's key.
    flags = ["--launcher-arg=-F/dev/null", "--launcher-arg=-oGlobalKnownHostsFile=/dev/null"]
    asker = {"SSH_ASKPASS": run.script("ask", "#!/bin/sh\nexec sleep 600"), "SSH_ASKPASS_REQUIRE": "force"}
    assert "Host key verification failed" in launch("--hosts", "node01", *flags, "true", env=asker).finish(125).err


def test_what_only_one_host_has_is_reported_by_host(run, hosts, launch):
    # /run is each host's own.
    hosts.shell("node01", "mkdir -p /run/own; cp /bin/echo /run/own")
    both = ["--hosts", "node01,node02"]
    program = launch(*both, "/run/own/echo", "ran", on="node01").finish(127)
    assert "cannot find '/run/own/echo' or '/run/own/echo.py' on node02" in program.err
    folder = run.spawn(*hosts.on("node01"), "env", "-C", "/run/own", hosts.dlaunch, *both, "echo", "ran").finish(125)
    assert "cannot enter the working directory '/run/own' on node02" in folder.err
    assert program.out == folder.out == ""


def test_a_host_that_hangs_is_named_in_the_roll_call(run, hosts, launch):
    wrapper = run.script("bin/ssh", '#!/bin/sh\ncase "$*" in *node02*) exec sleep 600;; esac\nexec /usr/bin/ssh "$@"')
    env = {"PATH": f"{wrapper.parent}:{run.env['PATH']}"}
    job = launch("--hosts", "node01,node02", "true", env=env)
    job.wait_for("1 of 2 nodes joined; missing: node02")
    job.signal(signal.SIGINT)
    job.finish(130)
    assert "missing: node02" in launch("--hosts", "node02", "--join-timeout", "1", "true", env=env).finish(124).err
    run.await_nothing_left()


def test_a_failure_and_a_stop_cross_hosts(launch):
    job = launch("--hosts", "node[01-03]", *LISTEN, "ALRM=11", "TERM=0")
    os.kill(job.ready(3)[2], signal.SIGALRM)
    assert "rank 2 on node03" in job.finish(11).err and job.out.count("got TERM") == 2

    job = launch("--hosts", "node[01-03]", *LISTEN, "INT=0")
    job.ready(3)
    os.killpg(job.pid, signal.SIGINT)
    assert job.finish(130).out.count("got INT") == 3


def test_every_node_cleans_up_when_the_launcher_is_killed(run, hosts, launch):
    job = launch("--hosts", "node[01-03]", *LISTEN)
    ranks = job.ready(3)
    job.signal(signal.SIGKILL)
    await_exit(*ranks.values())
    hosts.await_no_agents()
    run.await_nothing_left()


def test_the_key_shows_nowhere(run, hosts, launch):
    # This ssh keeps a copy of what it is handed on standard input.
    wrapper = run.script("bin/ssh", f'#!/bin/sh\ntee {run.folder}/ticket | /usr/bin/ssh "$@"')
    job = launch("-v", "--hosts", "node01", *LISTEN, "TERM=0", env={"PATH": f"{wrapper.parent}:{run.env['PATH']}"})
    job.ready(1)
    key = re.search(rb"[0-9a-f]{64}", (run.folder / "ticket").read_bytes())[0]
    visible = [
        Path(f"/proc/{pid}/{name}") for pid in run.survivors() + hosts.agents() for name in ("cmdline", "environ")
    ]
    assert len(visible) >= 10
    assert [path for path in visible + list((hosts.folder / "log").iterdir()) if key in path.read_bytes()] == []
    job.signal(signal.SIGTERM)
    assert key.decode() not in job.finish(143).out + job.err


TRY_STORE = """
import socket, sys
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
connection.sendall(bytes.fromhex("00cef7853c0d01020304"))
try:
    print("admitted" if connection.recv(4) else "refused")
except ConnectionError:
    print("refused")
"""


@pytest.mark.parametrize("allowed", [False, True])
def test_the_rank_store_admits_only_the_jobs_nodes_and_user(run, hosts, launch, allowed):
    flags = ["--store-allow", "10.77.0.3"] * allowed
    job = launch("--hosts", "node01,node02", *flags, "sh", "-c", "echo store $MASTER_ADDR $MASTER_PORT; exec sleep 600")
    address, port = job.wait_for(r"store (\S+) (\d+)\n", 2)[0]

    def answer(where, address=address):
        return run.spawn(*where, "/usr/bin/python3", "-c", TRY_STORE, address, port).finish().out.strip()

    assert answer(hosts.on("node01")) == answer(hosts.on("node02")) == "admitted"
    assert answer(hosts.on("node03")) == ("admitted" if allowed else "refused")
    assert answer(hosts.as_researcher("node01")) == answer(hosts.as_researcher("node01"), "::1") == "refused"
    job.wait_for(rf"another user \(uid {RESEARCHER}\)")
    names = ["RANK", "WORLD_SIZE", "DLAUNCH_LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "NNODES", "DLAUNCH_ATTEMPT"]
    identity = dict.fromkeys(names, 1)
    native = run.spawn(*hosts.on("node04"), hosts.hello, env={**identity, "MASTER_ADDR": address, "MASTER_PORT": port})
    assert "admits only its job's user and nodes" in native.finish(1).err
    job.signal(signal.SIGTERM)
    job.finish(143)


def test_a_daemon_without_a_key_serves_its_own_host_only(run, hosts, launch):
    for flags, code in (([], 125), (["--insecure"], 0)):
        port = run.daemon(*flags, listen="[::]:0", prefix=hosts.on("login")).port
        job = launch("--daemon", f"login:{port}", "--hosts", "node[01-02]", hosts.hello).finish(code)
        assert ("serves its own host only" in job.err) == bool(code)


def test_peers_are_ordered_by_host_name_and_not_by_arrival(run, launch):
    flags = ["--nnodes", 3, "--rdzv-backend", "c10d", "--rdzv-endpoint", "node04", "--rdzv-id", "j"]
    peers = [launch(*flags, *DESCRIBE, on=host) for host in ("node04", "node02", "node03")]
    ranks = described(*(peer.finish() for peer in peers))
    assert [rank["host"] for rank in ranks] == ["node02", "node03", "node04"]
    assert set(column(ranks, "MASTER_ADDR")) == {"10.77.0.2"}


def test_two_hosts_that_claim_node_rank_0_are_both_named(launch):
    flags = ["--nnodes", 2, "--node-rank", 0, "--master-addr", "node01", "true"]
    for peer in [launch(*flags, on=host) for host in ("node02", "node01")]:
        error = peer.finish(2).err
        assert "node01 (pid" in error and "node02 (pid" in error and "both claim node rank 0" in error


def test_a_rank_on_another_host_gets_the_terminal(run, hosts):
    tmux = Tmux(run, hosts.on("login"))
    script = '[ $RANK = 0 ] || { printf "name? "; read name; echo $name on $(hostname) $(tty); }'
    tmux.enter(f"{hosts.dlaunch} --hosts node01,node02 --stdin-rank 1 sh -c '{script}'")
    tmux.wait_for(r"^name\?")
    tmux.enter("you")
    tmux.wait_for(r"^name\? you\nyou on node02 /dev/pts/")


def test_a_stall_and_a_status_name_the_host(run, hosts, launch):
    script = f"[ $RANK = 2 ] && exec sleep 600; exec {hosts.hello}"
    job = launch("--hosts", "node01:2,node02:2", "--stall-warning", SHORT_TIMEOUT, "sh", "-c", script)
    job.wait_for(r"ranks 0-1,3 are waiting in the store for rank 2\ndlaunch: rank 2 \(node02, pid \d+\) has never")
    for host in ("login", "node02"):
        assert re.search(r"^0 +0 +node01 ", run.spawn(*hosts.on(host), hosts.dlaunchctl, "status").finish().out, re.M)
    run.spawn(*hosts.on("node02"), hosts.dlaunchctl, "stop").finish()
    job.finish(143)
