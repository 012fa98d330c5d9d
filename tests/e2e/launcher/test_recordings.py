"""Plans for the environments that a real Slurm, OpenPBS and Flux gave their jobs."""

import json
import os

import pytest

from support.cluster import cluster_of
from support.processes import DATA, PROGRAMS
from support.slurm import newest_slurm, record_again

SLURM = json.loads((DATA / "slurm-environments.json").read_text())["shapes"]
SCRIPTED = [shape for shape in SLURM if shape["name"] != "srun-without-allocation"]
OPENPBS = json.loads((DATA / "pbs-environments.json").read_text())
PBS = OPENPBS["jobs"]
FLUX = json.loads((DATA / "flux-environments.json").read_text())
HOST_LISTS = json.loads((DATA / "hostlist-vectors.json").read_text())["vectors"]


def plan_of(run, env, *flags):
    starters = [run.script(f"bin/{name}", "") for name in ("srun", "pbsdsh")]
    job = run.run("--dry-run=json", *flags, "true", env={**env, "PATH": starters[0].parent})
    return json.loads(job.out)


def hosts_of(plan):
    return [node["host"] for node in plan["nodes"]]


@pytest.fixture(scope="module")
def live_slurm():
    with cluster_of(4, "--slurm", newest_slurm()) as cluster:
        yield cluster


ON_LIVE_SLURM = [pytest.mark.full, pytest.mark.xdist_group("live-slurm")]


@pytest.fixture(params=["recorded", pytest.param("newest", marks=ON_LIVE_SLURM)])
def shape(request, run, recorded):
    """A shape of job as it was recorded, or as the newest Slurm gives it now."""
    if request.param == "recorded":
        return recorded
    return record_again(run, request.getfixturevalue("live_slurm"), recorded)


@pytest.mark.parametrize("recorded", SCRIPTED, ids=lambda shape: shape["name"])
def test_slurm_scripts_fan_out_over_the_whole_allocation(run, shape):
    for job in shape["jobs"]:
        plan = plan_of(run, job["script"]["env"])
        used = sorted({task["host"] for step in job["steps"] for task in step["tasks"]})
        assert hosts_of(plan) == (
            ["node01", "node02", "node03", "node04"] if shape["name"] == "step-on-subset" else used
        )
        assert plan["source"] == "slurm" and {node["ranks"] for node in plan["nodes"]} == {None}
        assert (plan["mode"], plan.get("launcher")) == (
            ("fan-out", "srun") if len(plan["nodes"]) > 1 else ("alone", None)
        )


@pytest.mark.parametrize("recorded", SLURM, ids=lambda shape: shape["name"])
def test_slurm_tasks_are_peers_that_agree(run, shape):
    ids = []
    for step in (step for job in shape["jobs"] for step in job["steps"]):
        placed = [task["host"] for task in step["tasks"]]
        hosts = sorted(set(placed))
        crowded = len(placed) > len(hosts)
        plans = [plan_of(run, {**step["common_env"], **task["env"]}) for task in step["tasks"]]
        for rank, plan in enumerate(plans):
            assert plan["nodes"] == [{"host": host, "ranks": placed.count(host) if crowded else None} for host in hosts]
            assert plan["mode"] == ("peer" if len(placed) > 1 else "alone")
            if crowded:
                assert plan["task"] == {"rank": rank, "local_rank": placed[:rank].count(placed[rank])}
            if len(placed) > 1:
                assert plan["node_rank"] == hosts.index(placed[rank]) and plan["daemon"]["hosts"][0] == placed[0]
                assert plan["daemon"]["ports"] == plans[0]["daemon"]["ports"]
        assert len({plan["job_id"] for plan in plans}) == 1
        ids.append(plans[0]["job_id"])
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("job", PBS, ids=lambda job: job["name"])
def test_pbs_scripts_fan_out_and_tasks_are_peers(run, job):
    script = job["script"]["env"]
    nodefile = run.script(f"aux/{script['PBS_JOBID']}", "".join(line + "\n" for line in job["nodefile"]))
    script = {**script, "PBS_NODEFILE": nodefile, "PBS_CONF_FILE": run.script("conf", f"PBS_HOME={run.folder}")}
    hosts = list(dict.fromkeys(job["nodefile"]))

    # A script knows its host by name, so this machine takes the place of the recorded one.
    here = {job["script"]["host"]: os.uname().nodename}
    own_nodefile = run.script("nodefile", "".join(here.get(line, line) + "\n" for line in job["nodefile"]))
    plan = plan_of(run, {**script, "PBS_NODEFILE": own_nodefile})
    assert (plan["source"], hosts_of(plan)) == ("pbs", [here.get(host, host) for host in hosts])
    assert {node["ranks"] for node in plan["nodes"]} == {None}
    assert plan.get("launcher") == ("pbsdsh" if len(hosts) > 1 else None)

    for task in job["pbsdsh"] + job["pbs_tmrsh"]:
        plan = plan_of(run, {**script, **dict.fromkeys(task["env_unset"]), **task["env_set"]})
        assert (hosts_of(plan), plan["job_id"]) == (hosts, "pbs-" + script["PBS_JOBID"])
        assert plan.get("node_rank") == (hosts.index(task["host"]) if len(hosts) > 1 else None)


@pytest.mark.parametrize("job", PBS, ids=lambda job: job["name"])
def test_a_task_of_pbsdsh_that_may_have_a_twin_says_to_leave_pbsdsh_out(run, job):
    script = job["script"]["env"]
    nodefile = run.script("nodefile", "".join(line + "\n" for line in job["nodefile"]))
    for task in job["pbsdsh"]:
        warnings = run.run("--dry-run", "true", env={**script, **task["env_set"], "PBS_NODEFILE": nodefile})
        assert ("leave pbsdsh out" in warnings.out + warnings.err) == (job["nodefile"].count(task["host"]) > 1)


@pytest.mark.parametrize("job", OPENPBS["first_chunk_without_cpus"], ids=lambda job: job["resolved_select"])
def test_a_pbs_script_on_a_chunk_without_cpus_starts_every_agent_elsewhere(run, job):
    assert job["script"]["host"] not in job["nodefile"]
    nodefile = run.script("nodefile", "".join(line + "\n" for line in job["nodefile"]))
    plan = plan_of(run, {**job["script"]["env"], "PBS_NODEFILE": nodefile})
    assert (plan["mode"], plan["launcher"], hosts_of(plan)) == ("fan-out", "pbsdsh", job["nodefile"])


def test_a_pbs_script_in_a_container_takes_the_jobs_only_host_for_its_own(run):
    # The container has a name of its own, and no pbsdsh.
    env = {"PBS_JOBID": 1, "PBS_NODENUM": 0, "PBS_NODEFILE": run.script("nodes", "elsewhere\n"), "PATH": run.scratch}
    assert json.loads(run.run("--dry-run=json", "true", env=env).out)["mode"] == "alone"


# Slurm accepts these, by accident.
ACCIDENTS = {
    "n[1, 2]",
    "n[1 -2]",
    "n[1-]",
    "n[+1-2]",
    "n[1-3",
    "n1-3]",
    "n[",
    "n]",
    "n[1-2],m[3",
    "n[99999999999999999999]",
}
NOT_HOSTS = {"a;b", "n{1..3}", "", ",", " "}
# Valid from Slurm 23.11 on.
SUFFIXES = {
    "n[1-2]-ib": ["n1-ib", "n2-ib"],
    "n[1-2]x": ["n1x", "n2x"],
    "n[1-2]0": ["n10", "n20"],
    "r[1-2]n[1-2]x": ["r1n1x", "r1n2x", "r2n1x", "r2n2x"],
    "r[1-2]n5": ["r1n5", "r2n5"],
    "n[1-2].example.com": ["n1.example.com", "n2.example.com"],
}
# Slurm wraps the number around; a name with no brackets is left as it is.
VERBATIM = {"n99999999999999999999": ["n99999999999999999999"]}


@pytest.mark.parametrize("vector", HOST_LISTS, ids=lambda vector: repr(vector["expression"]))
def test_host_lists_expand_as_slurms_do(run, vector):
    expression = vector["expression"]
    expected = {**SUFFIXES, **VERBATIM}.get(expression)
    if not expected and (vector["result"] != "accepted" or expression in ACCIDENTS | NOT_HOSTS):
        assert "--hosts" in run.run("--dry-run", "--hosts", expression, "true", code=2).err
        return
    hosts = hosts_of(plan_of(run, {"SLURM_JOB_NODELIST": expression}))
    if "count" in vector:
        assert (len(hosts), hosts[:3], hosts[-3:]) == (vector["count"], vector["first"], vector["last"])
    else:
        # A job has each host once, whatever the letter case.
        listed = expected or vector["hosts"]
        assert hosts == [host for n, host in enumerate(listed) if host.lower() not in map(str.lower, listed[:n])]


@pytest.mark.parametrize("job", FLUX["runs"], ids=lambda job: job["command"])
def test_tasks_of_flux_run_are_peers_that_agree(run, job):
    placed = [task["host"] for task in job["tasks"]]
    plans = [plan_of(run, task["env"]) for task in job["tasks"]]
    assert {(plan["mode"], plan["source"], plan["job_id"]) for plan in plans} == {("peer", "flux", plans[0]["job_id"])}
    for rank, plan in enumerate(plans):
        if len(placed) > len(set(placed)):
            assert plan["task"] == {"rank": rank, "local_rank": placed[:rank].count(placed[rank])}
        else:
            assert (plan["node_rank"], len(plan["nodes"])) == (rank, len(placed))


@pytest.mark.parametrize("job", FLUX["instances"], ids=lambda job: job["command"])
def test_an_instance_of_flux_is_used_whole(run, job):
    # The stand-in for `flux` gives the recorded answers.
    for name, answer in {**job["answers"], "security.owner": f"{os.getuid()}\n"}.items():
        run.script(f"instance/{name}", answer)
    env = {**job["env"], "FLUX_URI": f"local://{run.folder}/instance", "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    plan = json.loads(run.run("--dry-run=json", "true", env=env).out)
    nodes = int(job["command"].split("-N")[1][0])
    assert (plan["source"], plan["launcher"]) == ("flux", "flux")
    assert hosts_of(plan) == [f"node0{number + 1}" for number in range(nodes)]


@pytest.mark.full
@pytest.mark.xdist_group("live-slurm")
def test_the_newest_slurm_takes_text_after_a_bracket_as_dlaunch_does(live_slurm):
    for expression, hosts in SUFFIXES.items():
        assert live_slurm.shell("login", f"scontrol show hostnames '{expression}'").split() == hosts
