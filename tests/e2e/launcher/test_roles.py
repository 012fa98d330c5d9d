"""--job on one machine. No GPU is real: they come from CUDA_VISIBLE_DEVICES or a stand-in for NVML."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys

import pytest

from support.detached import Detached, new_id
from support.peers import stand_in_gpus
from support.processes import DLAUNCH, agent_of, await_condition, await_exit, free_port, is_alive
from support.roles import HOLD, SHOW, assert_example_learnt, example, held_pids, job_file, shell

FOUR_GPUS = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
HOST = socket.gethostname()


def after(name):
    """Shell text that waits for a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def shows(ranks=None, **options):
    return {"command": SHOW, **({"nproc-per-node": ranks} if ranks else {}), **options}


def seen(job):
    return [line.replace(f" {HOST} ", " ").removeprefix("has ").strip() for line in job.lines]


def held_job(run, *arguments):
    words = job_file(run, a={"command": HOLD, "nproc-per-node": 2}, b={"command": HOLD, "service": True})
    job = run.start(*words, *arguments)
    return job, held_pids(job, 3)


def test_a_file_without_roles_is_saved_options_and_the_command_line_wins(run):
    say = ["sh", "-c", "echo $WORLD_SIZE $A $B"]
    words = job_file(run, {"nproc_per_node": 3, "env": ["A=file", "B=#file"], "command": say})
    assert run.run(*words).lines == ["3 file #file"] * 3
    assert run.run("--nproc-per-node", 2, *words, "-x", "A=typed").lines == ["2 typed #file"] * 2
    assert run.run(*words, "echo", "typed").lines == ["typed"] * 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_is_read_alike(run, encoding):
    (run.folder / "job.toml").write_bytes('[roles.a]\r\ncommand = ["echo", "\u00e9"]\r\n'.encode(encoding))
    assert run.run("--job", "job.toml").out == "\u00e9\n"


def test_a_wrong_value_is_named_with_its_file_and_line(run):
    run.script("job.toml", '[roles.a]\ncommand = "true"\ngpu-bind = "one"\n')
    message = "dlaunch: job.toml:3: gpu-bind takes one of all, single, none, not 'one'\n"
    assert run.run("--job", "job.toml", code=2).err == message
    assert "cannot read the job file 'absent.toml'" in run.run("--job", "absent.toml", code=2).err


@pytest.mark.parametrize(
    "words",
    [
        "--node-rank 0",
        "--rdzv-endpoint localhost",
        "--daemon localhost",
        "--nnodes 1:2",
        "--spares 1",
        "--wait-for-gpus",
        "--stdin-rank 0",
        "--warn-before 5:TERM",
        "true",
    ],
)
def test_what_cannot_work_with_roles_is_refused(run, words):
    job = run.run(*job_file(run, a=shows()), *words.split(), code=2)
    assert words.split()[0] in job.err and "roles" in job.err and job.out == ""


def test_each_role_is_a_world_that_knows_the_others(run):
    dump = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    roles = {"train": {"command": dump, "nproc-per-node": 2}, "roll-out": {"command": dump}}
    job = run.run(*job_file(run, **roles))
    ranks = [json.loads(line) for line in job.lines]
    assert job.messages == ""
    assert sorted((rank["ROLE_NAME"], rank["RANK"], rank["WORLD_SIZE"]) for rank in ranks) == [
        ("roll-out", "0", "1"),
        ("train", "0", "2"),
        ("train", "1", "2"),
    ]
    ports = {rank["ROLE_NAME"]: rank["MASTER_PORT"] for rank in ranks}
    assert ports["train"] != ports["roll-out"]
    for rank in ranks:
        assert rank["DLAUNCH_ROLES"] == "train,roll-out"
        for role, prefix, size in [("train", "TRAIN", "2"), ("roll-out", "ROLL_OUT", "1")]:
            told = [rank[f"DLAUNCH_ROLE_{prefix}_{what}"] for what in ("ADDR", "PORT", "HOSTS", "WORLD_SIZE")]
            assert told == ["127.0.0.1", ports[role], HOST, size]


def test_a_command_can_name_another_roles_port(run):
    port = free_port()
    words = job_file(run, a={"command": "true", "master-port": port}, b={"command": "echo '%{DLAUNCH_ROLE_A_PORT}'"})
    assert run.run(*words).out == f"{port}\n"


def test_the_example_runs_two_pytorch_worlds_and_a_server(run, torch):
    job = run.run(*example(run))
    assert_example_learnt(job)
    assert f"[sampler 1@{HOST}] sampler 1 of 2" in job.out and "restart" not in job.err


def test_roles_take_gpus_in_order_and_see_only_their_own(run):
    words = job_file(run, a=shows(1), cpu=shows(**{"gpu-bind": "none"}), b=shows(1, **{"gpus-per-rank": 2}), c=shows())
    job = run.run(*words, env=FOUR_GPUS)
    assert seen(job) == ["a 0/1 4", "b 0/1 5,6", "c 0/1 7", "cpu 0/1"]
    assert job.messages == ""


def test_roles_share_out_the_gpus_that_nvml_finds(run):
    job = run.run(*job_file(run, a=shows(1), b=shows()), env=stand_in_gpus("ok ok ok"))
    assert seen(job) == ["a 0/1 0", "b 0/2 1,2", "b 1/2 1,2"]


def test_the_nodes_of_a_local_launcher_draw_on_one_machines_gpus(run):
    words = job_file(run, {"launcher": "local"}, a=shows(1, nnodes=2), b=shows(nnodes=2))
    assert seen(run.run(*words, env=FOUR_GPUS)) == ["a 0/2 4", "a 1/2 5", "b 0/2 6", "b 1/2 7"]


def test_a_role_may_choose_its_gpus_or_share_those_of_others(run):
    roles = {
        "a": shows(env=["CUDA_VISIBLE_DEVICES=6"]),
        "b": shows(include="localhost:1"),
        "c": shows(1, oversubscribe=True, **{"gpus-per-rank": 3}),
    }
    assert seen(run.run(*job_file(run, **roles), env=FOUR_GPUS)) == ["a 0/1 6", "b 0/1 5", "c 0/1 4,7,5"]
    wrong = run.run(*job_file(run, a=shows(env=["CUDA_VISIBLE_DEVICES=0"])), env=FOUR_GPUS, code=2)
    assert "role a names '0' in CUDA_VISIBLE_DEVICES, but the job has 4 GPUs" in wrong.err


@pytest.mark.parametrize("dry", [[], ["--dry-run"]])
def test_too_few_gpus_are_counted_and_no_role_starts(run, dry):
    job = run.run(*dry, *job_file(run, a=shows(3), b=shows(2)), env=FOUR_GPUS, code=2)
    assert f"role b needs 2 GPUs, but {HOST} has 1 free of 4" in job.err
    assert "the job needs 5 GPUs, and its nodes have 4; a takes 3" in job.err
    assert job.out == ""


def test_a_later_job_keeps_off_the_roles_gpus(run):
    job = run.start(*job_file(run, a={"command": HOLD, "nproc-per-node": 2}), env=stand_in_gpus("ok ok ok"))
    held_pids(job, 2)
    assert seen(run.run("--nproc-per-node", 1, *SHOW, env=stand_in_gpus("ok ok ok"))) == ["default 0/1 2"]


def test_a_dry_run_shows_each_role(run):
    words = job_file(run, a=shows(3), b={"command": "serve 'a b'", "service": True})
    plan = json.loads(run.run("--dry-run=json", *words, env=FOUR_GPUS).out)
    assert [(role["name"], role["service"], role["nodes"]) for role in plan["roles"]] == [
        ("a", False, [{"host": HOST, "ranks": 3, "gpus": ["4", "5", "6"]}]),
        ("b", True, [{"host": HOST, "ranks": 1, "gpus": ["7"]}]),
    ]
    assert "role b (service)\n  command: 'serve' 'a b'\n" in run.run("--dry-run", *words, env=FOUR_GPUS).out

    words = job_file(run, {"hosts": ["n1", "n2", "n3"]}, a=shows(2, nnodes=2), b=shows())
    plan = json.loads(run.run("--dry-run=json", *words).out)
    nodes = [(node["role"], node["host"], node["ranks"]) for node in plan["nodes"]]
    assert nodes == [("a", "n1", 2), ("a", "n2", 2), ("b", "n3", None)]


@pytest.mark.parametrize("on_term", ["exit 7", ""])
def test_a_service_is_stopped_when_the_others_have_ended(run, on_term):
    service = shell(f"trap '{on_term}' TERM; sleep 600 & : >up; wait", service=True, **{"shutdown-timeout": "200ms"})
    job = run.report(*job_file(run, server=service, a=shell(after("up")), b=shell("true")), code=0)
    assert job.messages == ""
    assert job.json["role"] is None and job.json["world_size"] == 3
    states = [(role["name"], role["state"], role["exit_code"]) for role in job.json["roles"]]
    assert states == [("server", "stopped", None), ("a", "finished", 0), ("b", "finished", 0)]
    run.await_nothing_left()


def test_a_service_that_ends_early_is_pointed_out(run):
    job = run.start(*job_file(run, server=shell("true", service=True), a=shell(after("go"))))
    job.wait_for("warning: service server has exited with code 0")
    (run.folder / "go").touch()
    job.finish()


@pytest.mark.parametrize("service", [False, True])
def test_one_report_names_the_role_that_failed(run, service):
    failing = shell("[ $RANK = 0 ] && exec sleep 600; echo boom >&2; exit 3", service=service, **{"nproc-per-node": 2})
    job = run.report(*job_file(run, a={"command": HOLD}, b=failing), code=3)
    report = rf"boom\ndlaunch: role b: rank 1 on {HOST} .* exit code 3\ndlaunch:   \| boom\ndlaunch: 1 other rank .*\n"
    assert re.fullmatch(report, job.messages), job
    assert (job.json["role"], job.json["cause"]["role"], job.json["cause"]["rank"]) == ("b", "b", 1)
    assert [role["state"] for role in job.json["roles"]] == ["stopped", "failed"]
    run.await_nothing_left()


def test_the_role_that_failed_first_is_blamed_although_it_ends_last(run):
    # Rank 1 of `slow` outlasts its TERM until the job's stop has reached `witness`.
    lingering = f"trap ': >failed' TERM; : >up; {{ {after('stopped')}; }} 2>&-"
    slow = shell(f"if [ $RANK = 0 ]; then {after('up')}; exit 5; fi; {lingering}", **{"nproc-per-node": 2})
    witness = shell(f"trap 'touch stopped; exit 1' TERM; echo ready witness 0 $$; {after('never')}")
    job = run.start(*job_file(run, victim=shell(f"{after('go')}; exit 1"), slow=slow, witness=witness))
    held_pids(job, 1)
    await_condition((run.folder / "failed").exists, "the failure")
    run.outlast(2)
    (run.folder / "go").touch()
    assert re.search("^dlaunch: role slow: .* code 5; role victim failed too [^;]*$", job.finish(5).err, re.M), job


def test_a_pipe_that_only_one_role_could_read_is_refused(run):
    job = run.run("--env-file", "/dev/stdin", *job_file(run, a=shows()), stdin=subprocess.PIPE, code=2)
    assert "--env-file is a pipe" in job.err


def test_a_role_that_cannot_start_ends_the_job_without_a_restart(run):
    job = run.run(*job_file(run, {"max-restarts": 3}, a={"command": HOLD}, b={"command": "absent"}), code=127)
    assert job.messages.startswith("dlaunch: role b: cannot find 'absent'") and "restart" not in job.err


def test_all_roles_restart_together(run):
    say = "echo $ROLE_NAME $DLAUNCH_ATTEMPT $TORCHELASTIC_RESTART_COUNT $TORCHELASTIC_MAX_RESTARTS"
    a = shell(f"{say}; touch a$DLAUNCH_ATTEMPT; [ $DLAUNCH_ATTEMPT = 2 ] || exec sleep 600")
    b = shell(f"{say}; {after('a$DLAUNCH_ATTEMPT')}; exit $((2 - DLAUNCH_ATTEMPT))")
    job = run.report(*job_file(run, {"max-restarts": 5}, a=a, b=b), code=0)
    assert job.lines == [f"{role} {attempt} {attempt} 5" for role in "ab" for attempt in range(3)]
    assert re.search("^dlaunch: role b: rank 0 .* exit code 1; restart 2 of 5 for all roles$", job.err, re.M), job
    assert (job.json["attempts"], job.json["restarts"], job.json["role"]) == (3, 2, None)
    assert [attempt["exit_code"] for attempt in job.json["history"]] == [2, 1, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("launcher", ["auto", "local"])
def test_a_signal_leaves_nothing_of_any_role(run, number, launcher):
    job, _ = held_job(run, "--launcher", launcher, "--max-restarts", 1)
    job.signal(number)
    if number != signal.SIGKILL:
        assert job.finish(128 + number).messages == f"dlaunch: stopped by {number.name} to dlaunch on {HOST}\n"
    run.await_nothing_left()


def test_the_death_of_a_roles_dlaunch_ends_the_job(run):
    job, pids = held_job(run, "--max-restarts", 1)
    os.kill(agent_of(pids["b", 0]), signal.SIGKILL)
    assert "role b: lost its dlaunch" in job.finish(125).err
    run.await_nothing_left()


def test_usr1_reaches_every_role_but_the_services(run):
    worker = shell("trap 'echo saved; exit 0' USR1; echo ready $ROLE_NAME 0 $$; while :; do sleep 0.05; done 2>&-")
    job = run.start(*job_file(run, a=worker, b=worker, server={"command": HOLD, "service": True}))
    held_pids(job, 3)
    job.signal(signal.SIGUSR1)
    assert job.finish().out.count("saved") == 2


@pytest.mark.parametrize("target", ["agent", "rank"])
def test_a_service_outlives_a_usr1_that_a_scheduler_sends_it(run, target):
    job = run.start(*job_file(run, a=shell(after("go")), server={"command": HOLD, "service": True}))
    rank = held_pids(job, 1)["server", 0]
    os.kill(agent_of(rank) if target == "agent" else rank, signal.SIGUSR1)
    run.outlast(0.5)
    run.script("go", "")
    assert job.finish().messages == ""


def test_a_roles_own_port_is_kept_also_where_the_top_has_the_same(run):
    port = free_port()
    roles = {
        "a": {"command": "true", "master-port": free_port()},
        "b": shell("echo $MASTER_PORT", **{"master-port": port}),
    }
    assert run.run(*job_file(run, {"master-port": port}, **roles)).out == f"{port}\n"


def test_the_roles_lines_stay_whole_behind_a_slow_reader(run):
    flood = {"command": [sys.executable, "-c", "import os\nfor _ in range(400): print(os.environ['ROLE_NAME'] * 9999)"]}
    words = shlex.join(map(str, [DLAUNCH, *job_file(run, a=flood, b=flood)]))
    job = run.spawn("sh", "-c", f"{words} | dd bs=512 status=none").finish()
    assert job.lines == ["a" * 9999] * 400 + ["b" * 9999] * 400


def test_a_closed_output_stops_the_roles(run):
    words = shlex.join(map(str, [DLAUNCH, *job_file(run, a={"command": "yes"}, b=shell("exec sleep 600"))]))
    assert run.spawn("sh", "-c", f"{words} | head -1").finish().out == "y\n"
    run.await_nothing_left()


def test_dlaunchctl_shows_restarts_and_stops_the_whole_job(run):
    name = new_id()
    job, pids = held_job(run, "--rdzv-id", name)

    status = json.loads(run.ctl("status", name, "--json").out)
    assert (status["state"], status["world_size"], list(status["roles"])) == ("running", 3, ["a", "b"])
    assert [(rank["role"], rank["rank"]) for rank in status["ranks"]] == sorted(pids)
    assert f"\njob {name}.b: running\n" in run.ctl("status", name[:-1]).out
    assert f"{name}.a" not in run.ctl("status", f"{name}.b").out
    assert re.match(r"role a:\n.+\nrole b:\n.", run.ctl("stacks", name).out, re.S)
    assert f"name one of {name}.a, {name}.b" in run.ctl("history", name, code=2).err
    assert "keeps its nodes" in run.ctl("evict", HOST, f"{name}.a", code=1).err

    assert "restarting all of its roles" in run.ctl("restart", f"{name}.a").out
    again = held_pids(job, 6)
    assert not any(map(is_alive, pids.values()))
    run.ctl("stop", name)
    assert not any(map(is_alive, again.values()))
    assert "stopped by `dlaunchctl stop`" in job.finish(143).err


def test_a_job_with_roles_can_be_detached(run):
    job = Detached(run, "--label", *job_file(run, a={"command": HOLD}, b=shell(f"{after('go')}; exit 3")))
    follower = job.follow()
    follower.wait_for(rf"^\[a 0@{HOST}\] ready a 0")
    assert "takes one at a time" in job.ctl("attach", code=2).err
    supervisor = job.status()["pid"]
    (run.folder / "go").touch()
    follower.wait_for("role b: rank 0 .* exit code 3")
    await_exit(supervisor)
    assert job.status()["exit_code"] == 3


def test_a_misspelt_variable_or_a_forgotten_flag_is_named(run):
    words = job_file(run, reward={"command": "true"}, a={"command": "echo '%{DLAUNCH_ROLE_REWRD_ADDR}:80'"})
    assert re.search("role a names 'DLAUNCH_ROLE_REWRD_ADDR'.*DLAUNCH_ROLE_REWARD_ADDR", run.run(*words, code=2).err)
    assert "write --job before it" in run.run(words[1], code=126).err
