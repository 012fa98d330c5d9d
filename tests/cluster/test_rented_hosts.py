"""Hosts that share no folder with the launcher's, over real sshd."""

from support.cluster import NODE_HOME


def test_the_nodes_see_nothing_of_the_launchers_or_of_each_others(run, rented):
    def ssh(host, script):
        return run.spawn(*rented.as_researcher("login"), "ssh", host, script).finish().out

    assert ssh("node01", "touch mine /tmp/mine /var/tmp/mine; pwd") == f"{NODE_HOME}\n"
    assert (rented.home_on("node01") / "mine").exists() and (rented.tmp_on("node01") / "mine").exists()
    assert ssh("node02", "find ~ /tmp /var/tmp -mindepth 1") == ""
