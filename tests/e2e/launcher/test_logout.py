"""Detached jobs under real systemd-logind."""

import shlex
import shutil

import pytest

from support.processes import DLAUNCH, DLAUNCHCTL, SANITIZERS, await_condition
from support.systemd import Machine

pytestmark = [pytest.mark.full, pytest.mark.skipif(bool(SANITIZERS), reason="the container lacks their libraries")]

DETACH = "dlaunch --detach sh -c 'until [ -e ~/end ]; do sleep 0.1; done'"


def log_in(machine, command):
    """Returns once logind has dealt with the end of that login."""
    login = "systemd-run --quiet --wait --pipe --property User=alice --property PAMName=login"
    result = machine.shell(f"{login} sh -c {shlex.quote('printenv XDG_SESSION_ID; ' + command)}")
    state = f"systemctl show --value --property SubState session-{result.out.split()[0]}.scope"
    await_condition(lambda: machine.shell(state).out.strip() in ("abandoned", "dead", "failed"), "the logout")
    return result


@pytest.mark.parametrize("kills", ["no", "yes"])
def test_a_job_outlives_the_login_or_the_warning_says_how_it_can(run, kills):
    with Machine(run).booted() as machine:
        for program in (DLAUNCH, DLAUNCHCTL):
            shutil.copy(program, machine.path("/usr/bin"))
        machine.shell("echo 'u alice 4242 - /home/alice /bin/sh' | systemd-sysusers -; install -d -o alice /home/alice")
        machine.shell(f"echo KillUserProcesses={kills} >>/etc/systemd/logind.conf; systemctl restart systemd-logind")

        assert ("(KillUserProcesses=yes)" in log_in(machine, DETACH).err) == (kills == "yes")
        if kills == "yes":
            assert "exited 0" not in log_in(machine, "dlaunchctl logs -f").err
            machine.shell("loginctl enable-linger alice")
            assert "warning" not in log_in(machine, f"systemd-run --user --scope {DETACH}").err
        assert ": running" in log_in(machine, "dlaunchctl status").out
        assert "exited 0" in log_in(machine, "touch ~/end; dlaunchctl logs -f").err
