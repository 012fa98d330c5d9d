"""From nothing to a job on two bare hosts, as an ordinary user: a new environment, pip, ssh and --sync."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from hosts import Cluster, cluster
from programs import ROOT
from results import Comparison

RESEARCHER = 4242  # The ordinary account of scripts/testcluster.
TURNS = 5
TARGET_SECONDS = 15
STEPS = {
    "python3 -m venv": "/usr/bin/python3 -m venv env",
    "pip install": "env/bin/pip install --quiet --no-index --no-cache-dir --find-links wheels wheels/dlaunch-*.whl",
    "the first job": "cd project && ../env/bin/dlaunch --hosts node01:2,node02:2 --sync . train.py",
}
# The rest of the project is dlaunch's own source, for its size.
PROGRAM = 'import os, socket\nprint(os.environ["RANK"], socket.gethostname(), os.path.exists("docs/python.md"))\n'
EXPECTED = ["0 node01 True", "1 node01 True", "2 node02 True", "3 node02 True"]


def as_researcher(hosts: Cluster, home: Path, command: str) -> str:
    identity = [f"--reuid={RESEARCHER}", f"--regid={RESEARCHER}", "--clear-groups"]
    login = [
        *hosts.on("login"),
        "setpriv",
        *identity,
        "env",
        "-i",
        "-C",
        str(home),
        f"HOME={home}",
        "PATH=/usr/bin:/bin",
    ]
    return subprocess.run([*login, "sh", "-c", command], check=True, text=True, stdout=subprocess.PIPE).stdout


def fill_home(home: Path) -> None:
    shutil.copytree(os.environ["DLAUNCH_TEST_WHEELHOUSE"], home / "wheels")
    shutil.copy(os.environ["DLAUNCH_TEST_WHEEL"], home / "wheels")
    subprocess.run(["git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), home / "project"], check=True)
    (home / "project/train.py").write_text(PROGRAM)
    subprocess.run(["chown", "-R", f"{RESEARCHER}:{RESEARCHER}", home], check=True)


def time_steps() -> dict[str, float]:
    seconds = {}
    with cluster("2", "--unshared") as hosts:
        home = hosts.folder / "researcher"
        home.parent.chmod(0o755)
        fill_home(home)
        for name, command in STEPS.items():
            began = time.monotonic()
            output = as_researcher(hosts, home, command)
            seconds[name] = time.monotonic() - began
    if sorted(output.splitlines()) != EXPECTED:
        raise SystemExit(f"the ranks printed {output!r}")
    return seconds


def measure() -> list[Comparison]:
    if os.geteuid() != 0:
        print("Making the hosts needs root, so the install is left out.", file=sys.stderr)
        return []
    comparison = Comparison("From no environment to a job on two bare hosts", "s")
    for _ in range(TURNS):
        seconds = time_steps()
        for name, figure in {"all three steps": sum(seconds.values()), **seconds}.items():
            comparison.add(name, figure)
    slowest = max(comparison.samples["all three steps"])
    comparison.note = f"The slowest of {TURNS} turns took {slowest:.1f} s, and the target is {TARGET_SECONDS} s."
    return [comparison]
