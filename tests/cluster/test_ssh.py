"""Host lists and hostfiles, over real sshd."""

import os
import re
import signal
from pathlib import Path

import pytest

from support.cluster import RESEARCHER
from support.peers import DESCRIBE, LISTEN, assert_all_reduced, column, described
from support.processes import ROOT, SHORT_TIMEOUT, await_exit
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
    hosts.shell("node01", f"mkdir -p /run/own; cp {hosts.dlaunch} /bin/echo /run/own")
    both = ["--hosts", "node01,node02"]
    program = launch(*both, "/run/own/echo", "ran", on="node01").finish(127)
    assert "cannot find '/run/own/echo' or '/run/own/echo.py' on node02" in program.err
    folder = run.spawn(*hosts.on("node01"), "env", "-C", "/run/own", hosts.dlaunch, *both, "echo", "ran").finish(125)
    assert "cannot enter the working directory '/run/own' on node02" in folder.err
    launcher = run.spawn(*hosts.on("node01"), "/run/own/dlaunch", *both, "echo", "ran").finish(125)
    assert "agent on node02" in launcher.err and "/run/own/dlaunch: No such file" in launcher.err
    assert program.out == folder.out == launcher.out == ""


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
