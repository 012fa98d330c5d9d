"""The programs and commands of docs/tutorial.md, as they stand there, print what the page shows.

Its `pip install` is left to tests/e2e/packaging. Everything runs on a test cluster's login host, where the page's
`dlaunchctl`, which names no job, sees none of other tests.
"""

import re

import pytest

from support.peers import require
from support.processes import ROOT, await_condition

PAGE = (ROOT / "docs/tutorial.md").read_text()
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
FILES = dict(re.findall(r"[Ss]ave\sthis\sas\s`(\S+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))

# What differs from run to run, in a line of the page. `...` stands for words that the page leaves out.
VARYING = {r"\.\.\.": ".*", r"pid \d+": r"pid \d+", r"for \d+ s": "for .*", r"node0\d": r"node0\d"}


def blocks(section, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", SECTIONS[section], re.MULTILINE | re.DOTALL)


def pattern_of(line):
    def piece(text):
        return next((loose for exact, loose in VARYING.items() if re.fullmatch(exact, text)), re.escape(text))

    return "".join(map(piece, re.split(f"({'|'.join(VARYING)})", line.strip())))


def expect(process, shown):
    """Waits for each line that the page shows, in any order."""
    for line in shown.splitlines():
        if line.strip() != "...":
            process.wait_for(pattern_of(line))


@pytest.fixture
def terminal(run, new_torch):
    """Gives a function that types commands on a cluster's login host, in a folder with the page's files."""
    for name, text in FILES.items():
        run.script(f"work/{name}", text, 0o644)

    def type_in(cluster, commands):
        path = {"PATH": f"{cluster.folder}/bin:{run.env['PATH']}"}
        return run.spawn(*cluster.on("login"), "bash", "-ec", commands, env=path, cwd=run.folder / "work")

    return type_in


def test_no_section_with_commands_is_forgotten():
    assert [section for section in SECTIONS if blocks(section, "sh")] == [
        "Install dlaunch",
        "Run on one machine",
        "Run on two hosts",
        "Run under Slurm",
        "Find the cause of a hang",
        "Restart without being there",
    ]


@pytest.mark.parametrize("section", ["Run on one machine", "Run on two hosts"])
def test_the_first_jobs(hosts, terminal, section):
    require("git", "rsync")
    for commands, shown in zip(blocks(section, "sh"), blocks(section, "text"), strict=True):
        expect(terminal(hosts, commands).finish(), shown)


def test_the_batch_script(slurm, terminal):
    submit, read = blocks("Run under Slurm", "sh")
    (shown,) = blocks("Run under Slurm", "text")
    (job,) = terminal(slurm, submit).finish().wait_for(r"Submitted batch job (\d+)")
    await_condition(lambda: not slurm.shell("login", f"squeue -h -j {job}"), "the end of the job")
    expect(terminal(slurm, read).finish(), shown)


def test_a_hang_is_explained_and_a_restart_by_hand_ends_it(hosts, terminal):
    start, stacks, restart = blocks("Find the cause of a hang", "sh")
    explained, shown_stacks, resumed = blocks("Find the cause of a hang", "text")
    job = terminal(hosts, start)
    expect(job, explained)
    expect(terminal(hosts, stacks).finish(), shown_stacks)
    terminal(hosts, restart).finish()
    expect(job.finish(), resumed)


def test_a_hang_is_restarted_by_itself(hosts, terminal):
    start, history = blocks("Restart without being there", "sh")
    (shown,) = blocks("Restart without being there", "text")
    expect(terminal(hosts, start).finish(), shown)
    assert "goodput" in terminal(hosts, history).finish().out
