"""Real OpenPBS, as an ordinary user. test_batch_systems.py has what a stand-in can show, and runs in CI."""

import re
import shutil
import signal

import pytest

from support.openpbs import PbsJob, openpbs_cluster
from support.processes import PROGRAMS, ROOT, SHORT_TIMEOUT, await_condition, await_exit, is_stopped, signal_all

pytestmark = pytest.mark.xdist_group("openpbs")

TWO_HOSTS = "-l select=2:ncpus=2"
LISTENER = "/usr/bin/python3 -IS listen.py"
# Holds 200 MB, and uses that many seconds of CPU. It then waits for the file `done`.
WORKER = """/usr/bin/python3 -c 'import os, time
held = b"x" * 200_000_000
while time.process_time() < {}: pass
while not os.path.exists("done"): time.sleep(0.2)'"""


@pytest.fixture(scope="module")
def pbs():
    with openpbs_cluster() as started:
        shutil.copy(PROGRAMS / "listen.py", started.cluster.home)
        yield started


def ready(job, count):
    job.wait_for("ready", count)
    return [int(pid) for pid in re.findall(r"ready \d+ (\d+)", job.text())]


def seconds_of(clock):
    return sum(int(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


@pytest.mark.parametrize("hosts", [1, 3])
def test_a_suspended_job_stops_on_every_host_and_resumes(run, pbs, hosts):
    job = PbsJob(pbs, f"-l select={hosts}:ncpus=1", f"dlaunch --heartbeat-timeout {SHORT_TIMEOUT} {LISTENER} USR1=0")
    ranks = ready(job, hosts)
    pbs.shell(f"qsig -s suspend {job.id}")
    run.outlast(3 * SHORT_TIMEOUT)
    assert all(map(is_stopped, ranks))
    pbs.shell(f"qsig -s resume {job.id}")
    await_condition(lambda: not any(map(is_stopped, ranks)), "the ranks to go on")
    run.outlast(SHORT_TIMEOUT + 1)
    signal_all(ranks, signal.SIGUSR1)
    assert job.finish().out.count("got USR1") == hosts and "heartbeat" not in job.out


def test_the_ranks_memory_and_cpu_time_are_counted_once(pbs):
    job = PbsJob(pbs, TWO_HOSTS, f"dlaunch {WORKER.format(5)}")

    def used():
        resources = job.status().get("resources_used", {})
        return int(resources.get("mem", "0kb").removesuffix("kb")) // 1000, seconds_of(resources.get("cput", "0"))

    await_condition(lambda: used()[0] >= 390 and used()[1] >= 8, "PBS to count the running ranks")
    (pbs.cluster.home / "done").touch()
    job.finish()
    (pbs.cluster.home / "done").unlink()
    megabytes, seconds = used()
    assert 390 <= megabytes < 600 and 8 <= seconds <= 13


def test_a_limit_on_cpu_time_ends_the_job(pbs):
    # No rank passes the limit alone, at which the kernel would kill it, so only PBS's count can end the job.
    (pbs.cluster.home / "done").unlink(missing_ok=True)
    script = f"dlaunch --nproc-per-node 2 {WORKER.format(2)}"
    PbsJob(pbs, f"{TWO_HOSTS} -l cput=3 -j oe -o cput.out", script).finish(None)
    assert re.search("job killed: .*cput", (pbs.cluster.home / "cput.out").read_text())
    pbs.cluster.await_no_agents()


@pytest.mark.parametrize("prefix", ["", "exec"])
def test_qdel_reaches_every_rank_once_and_leaves_time_to_save(run, pbs, prefix):
    job = PbsJob(pbs, TWO_HOSTS, f"{prefix} dlaunch --nproc-per-node 2 {LISTENER} USR2=0\ntrue")
    ranks = ready(job, 4)
    deleting = run.spawn(*pbs.cluster.on("login"), "env", *pbs.variables.split(), "qdel", job.id)
    job.wait_for("got TERM", 4)
    run.outlast(2)
    signal_all(ranks, signal.SIGUSR2)
    deleting.finish()
    assert [job.finish(None).out.count(f"got {name}") for name in ("TERM", "USR2")] == [4, 4]


def test_qsig_reaches_every_rank_once(run, pbs):
    # After `--` PBS starts no login shell, whose death by USR1 would end the job.
    job = PbsJob(pbs, f"{TWO_HOSTS} --", f"exec dlaunch {LISTENER} USR2=0")
    ranks = ready(job, 2)
    pbs.shell(f"qsig -s USR1 {job.id}")
    job.wait_for("got USR1", 2)
    run.outlast(2)
    signal_all(ranks, signal.SIGUSR2)
    assert job.finish(None).out.count("got USR1") == 2


def test_nothing_outlives_a_kill_not_even_in_a_session_of_its_own(pbs):
    rank = "setsid sh -c 'echo ready $RANK $$; exec sleep 600' & wait"
    job = PbsJob(pbs, TWO_HOSTS, f"cat >rank.sh <<'END'\n{rank}\nEND\ndlaunch sh rank.sh")
    children = ready(job, 2)
    pbs.shell(f"qsig -s KILL {job.id}")
    job.finish(None)
    await_exit(*children)
    pbs.cluster.await_no_agents()


@pytest.mark.parametrize(
    ("line", "threads"), [("unset OMP_NUM_THREADS", "1 1"), ("", "8 5"), ("export OMP_NUM_THREADS=3", "3 3")]
)
def test_what_the_script_does_with_omp_num_threads_holds_on_every_host(pbs, line, threads):
    script = f"{line}\ndlaunch --quiet --nproc-per-node 2 sh -c '[ $LOCAL_RANK = 1 ] || echo $RANK $OMP_NUM_THREADS'"
    job = PbsJob(pbs, "-l select=1:ncpus=8+1:ncpus=5", script).finish()
    assert [line.split()[1] for line in job.lines] == threads.split()


def test_a_first_chunk_without_cpus_runs_no_rank(pbs):
    script = "echo $(sort $PBS_NODEFILE); echo $(dlaunch hostname | sort); ! grep -q $(hostname) $PBS_NODEFILE"
    listed, used = PbsJob(pbs, "-l select=1:ncpus=0:mem=100mb+2:ncpus=2", script).finish().lines
    assert listed == used and len(used.split()) == 2


def test_late_agents_say_nothing_of_the_key(pbs):
    job = PbsJob(
        pbs, "-j oe -o late.out -l select=3:ncpus=1", "for _ in {1..10}; do dlaunch nosuch; done; sleep 1"
    ).finish()
    assert job.out.count("nosuch") >= 10 and "key" not in job.out + (pbs.cluster.home / "late.out").read_text()


def test_the_example_script(pbs):
    example = pbs.cluster.home / "train.pbs"
    example.write_text((ROOT / "configs/train.pbs").read_text().replace(":ngpus=2", ""))
    (pbs.cluster.home / "train.py").write_text("import os; print(os.environ['WORLD_SIZE'])")
    submit = f"PATH={pbs.cluster.folder}/bin:$PATH qsub -W block=true -j oe -o example.out {example}"
    pbs.shell(submit, user="researcher")
    output = pbs.cluster.home / "example.out"  # qsub returns before PBS has copied it there.
    await_condition(lambda: output.exists() and output.read_text().count("\n") >= 2, "the job's output")
    assert output.read_text() == "2\n2\n"


def test_pbsdsh_with_mpiprocs_is_told_to_be_left_out(pbs):
    command = "pbsdsh -- $(command -v dlaunch) --join-timeout 5 true"
    PbsJob(pbs, "-j oe -o twins.out -l select=2:ncpus=2:mpiprocs=2", command).finish()
    assert (pbs.cluster.home / "twins.out").read_text().count("warning: PBS_NODEFILE has 2 lines") == 4


def test_the_warning_follows_a_walltime_that_is_changed(pbs):
    script = f"dlaunch --warn-before 40 --requeue 1 sh -c '{LISTENER} USR1=0; echo went on'"
    job = PbsJob(pbs, f"{TWO_HOSTS} -l walltime=1:00:00", script)
    ready(job, 2)
    assert "--requeue will not work: PBS lets only its operators" in job.text()
    pbs.end_in(job.id, 45)
    assert [job.finish(75).out.count(text) for text in ("got USR1", "went on")] == [2, 2]


def test_the_example_chain_submits_jobs_until_the_work_is_done(pbs):
    folder = pbs.cluster.home / "chain"
    pbs.shell("qmgr -c 'set server flatuid=true'")  # Lets the nodes submit jobs.
    pbs.shell("mkdir chain", user="researcher")
    # Less time for the warning has dlaunch ask more often.
    (folder / "chained.pbs").write_text(
        re.sub(":ngpus=2", "", (ROOT / "configs/chained.pbs").read_text()).replace("10m", "40")
    )
    (folder / "train.py").write_text(
        """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
left = os.environ.get("JOBS_LEFT", "all")
with open("runs", "a") as runs:
    print(left, file=runs)
if left == "all":
    signal.sigwait({signal.SIGUSR1})
"""
    )
    runs = folder / "runs"
    submit = f"cd chain; PATH={pbs.cluster.folder}/bin:$PATH qsub chained.pbs"
    first = pbs.shell(submit, user="researcher").strip()
    await_condition(lambda: runs.exists() and runs.read_text().split() == ["all"] * 2, "the first job's ranks")
    pbs.end_in(first, 45)
    await_condition(lambda: not pbs.shell("qselect -N chained.pbs"), "the end of the chain")
    assert runs.read_text().split() == ["all", "all", "19", "19"], [path.read_text() for path in folder.glob("*.e*")]
