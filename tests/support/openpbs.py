"""An OpenPBS that is already installed, started on a test cluster. No distribution has a package of it."""

import calendar
import contextlib
import json
import os
import pwd
import re
import shlex
import shutil
import time
from pathlib import Path

import pytest

from support.cluster import RESEARCHER, cluster_of
from support.processes import await_condition

NODES = ("node01", "node02", "node03")


class OpenPbs:
    """The server, the scheduler and pbs_comm run on login, and a pbs_mom on each node."""

    def __init__(self, cluster, prefix):
        self.cluster, self.prefix = cluster, prefix
        self.settings = cluster.folder / "pbs.conf"
        self.variables = f"PBS_CONF_FILE={self.settings} PATH={prefix}/bin:{prefix}/sbin:/usr/sbin:/usr/bin:/sbin:/bin"

    def shell(self, script, host="login", user="root"):
        identity = "" if user == "root" else f"setpriv --reuid={RESEARCHER} --regid={RESEARCHER} --clear-groups"
        place = f"-C {self.cluster.home} HOME={self.cluster.home}" if identity else "-C /"
        return self.cluster.shell(host, f"{identity} env -i {place} {self.variables} sh -ec {shlex.quote(script)}")

    def home_on(self, host):
        return self.cluster.folder / "hosts" / host / "run/pbs"

    def start(self):
        self.settings.write_text(
            f"PBS_SERVER=login\nPBS_EXEC={self.prefix}\nPBS_HOME=/run/pbs\nPBS_SCP=/usr/bin/scp\n"
            "PBS_START_SERVER=1\nPBS_START_SCHED=1\nPBS_START_COMM=1\nPBS_START_MOM=0\n"
        )
        sockets = self.cluster.folder / "hosts/login/run/postgresql"
        sockets.mkdir()
        shutil.chown(sockets, pwd.getpwnam("postgres").pw_uid)
        log = f"</dev/null >>{self.cluster.folder}/log/pbs.log 2>&1"
        self.shell(
            f"({self.prefix}/libexec/pbs_habitat; {self.start_daemons('pbs_comm', 'pbs_sched', 'pbs_server')}) {log}"
        )
        history = "qmgr -c 'set server job_history_enable=true' 2>/dev/null && echo done || true"
        await_condition(lambda: self.shell(history), "the PBS server")
        for node in NODES:
            # `sameconf` keeps it out of /etc.
            self.shell(
                f"{self.prefix}/libexec/pbs_postinstall execution any {self.prefix} /run/pbs sameconf {log}", node
            )
            # By default it comes to look at a job's use only every two minutes.
            polling = "$min_check_poll 1\n$max_check_poll 2\n"
            (self.home_on(node) / "mom_priv/config").write_text(f"$clienthost login\n$usecp *:/ /\n{polling}")
            self.shell(f"({self.start_daemons('pbs_mom')}) {log}", node)
            self.shell(f"qmgr -c 'create node {node}'")
        await_condition(lambda: self.shell("pbsnodes -a").count("state = free") == len(NODES), "free nodes")
        for node in NODES:
            self.shell(f"qmgr -c 'set node {node} resources_available.ncpus=32'")

    def end_in(self, job, seconds):
        """Moves the time limit of a job that runs."""
        started = re.search(r"stime = (.*)", self.shell(f"TZ=UTC0 qstat -f {job}"))[1]
        used = time.time() - calendar.timegm(time.strptime(started))
        self.shell(f"qalter -l walltime={round(used + seconds)} {job}")

    def start_daemons(self, *names):
        """A daemon drops every variable that is not in that file."""
        return f"echo PBS_CONF_FILE={self.settings} >>/run/pbs/pbs_environment; {'; '.join(names)}"


class PbsJob:
    """A job of the researcher's, whose output is followed as it is written."""

    def __init__(self, pbs, options, script):
        self.pbs = pbs
        self.log = pbs.cluster.home / f"job-{len(list(pbs.cluster.home.glob('job-*.sh')))}.out"
        path = self.log.with_suffix(".sh")
        path.write_text(
            f"#!/bin/bash\nexec >{self.log} 2>&1\nPATH={pbs.cluster.folder}/bin:{pbs.prefix}/bin:$PATH\n{script}\n"
        )
        path.chmod(0o755)
        self.id = pbs.shell(f"qsub -l place=scatter {options} {path}", user="researcher").strip()

    def text(self):
        return self.log.read_text() if self.log.exists() else ""

    def wait_for(self, text, count):
        await_condition(lambda: self.text().count(text) >= count, f"{count} x {text!r} in {self.log}")

    def status(self):
        return json.loads(self.pbs.shell(f"qstat -xf -F json {self.id}"))["Jobs"][self.id]

    def finish(self, code=0):
        await_condition(lambda: self.status()["job_state"] == "F", f"the end of {self.log}")
        self.out = self.text()
        self.lines = sorted(self.out.splitlines())
        assert code is None or self.status()["Exit_status"] == code, self.out
        return self

    def __repr__(self):
        return self.text()


@contextlib.contextmanager
def openpbs_cluster():
    prefix = os.environ.get("DLAUNCH_TEST_OPENPBS")
    if not prefix:
        pytest.skip("DLAUNCH_TEST_OPENPBS does not name the folder of an installed OpenPBS")
    with cluster_of(len(NODES)) as cluster:
        pbs = OpenPbs(cluster, Path(prefix))
        pbs.start()
        yield pbs
        pbs.shell("qterm -t quick")  # A database that is killed leaves its shared memory behind.
