"""The checks before launch and the doctor, across hosts. GPUs come from a stand-in for NVML."""

import json
import re
import sys

import pytest

from support.cluster import cluster_of
from support.processes import FOR_TESTS

THREE = ("--hosts", "node[01-03]")


@pytest.fixture
def site():
    with cluster_of(3) as cluster:
        yield cluster


@pytest.fixture
def launch(run, site):
    return lambda *arguments: run.spawn(*site.on("login"), site.dlaunch, *THREE, *arguments)


@pytest.fixture
def doctor(run, site):
    return lambda *arguments: run.spawn(*site.on("login"), site.dlaunchctl, "doctor", *THREE, *arguments)


def give_gpus(site, usual, on_node02, driver_on_node02="570.1"):
    (site.folder / "home/.bashrc").write_text(
        f"export LD_LIBRARY_PATH={FOR_TESTS} STAND_IN_GPUS='{usual}'\n"
        f"[ $(hostname) != node02 ] || export STAND_IN_GPUS='{on_node02}' STAND_IN_DRIVER={driver_on_node02}\n"
    )


def test_healthy_nodes_get_no_warning(site, launch):
    give_gpus(site, "ok", "ok")
    assert launch("true").finish().messages == ""


def test_the_odd_node_is_named_once_and_the_job_runs(site, launch):
    give_gpus(site, "ok ok", "other", "550.2")
    site.shell("node02", "ip link set eth0 mtu 1400; echo '#!/bin/sh' >/run/train; chmod +x /run/train")
    for host in ("node01", "node03"):
        site.shell(host, "printf '#!/bin/sh\\n# newer\\n' >/run/train; chmod +x /run/train")
    warnings = [line for line in launch("/run/train").finish().err.splitlines() if "warning" in line]
    assert [line.split(": ")[2] for line in warnings] == [
        "GPU count",
        "GPU driver",
        "GPU model",
        "MTU",
        "the hash of /run/train",
    ]
    assert all("2 nodes agree on" in line and "; node02 differs (" in line for line in warnings)


def test_one_node_without_gpus_stops_the_job(site, launch):
    give_gpus(site, "ok", "")
    job = launch("echo", "ran").finish(125)
    assert "node02 has no GPU, but node01, node03 have" in job.err and job.out == ""
    assert "warning" in launch("--no-checks", "true").finish().err
    assert launch("--gpu-bind", "none", "true").finish().messages == ""


def test_an_interface_that_one_node_lacks_stops_the_job(site, launch):
    give_gpus(site, "ok", "ok")
    site.rename_interface("node02", "em1")
    error = launch("-x", "NCCL_SOCKET_IFNAME=en,eth", "true").finish(125).err
    assert "dlaunch: node02: NCCL_SOCKET_IFNAME=en,eth does not match the interfaces there: lo, em1;" in error


def test_an_interface_setting_that_selects_loopback_stops_the_job(site, launch):
    give_gpus(site, "ok", "ok")
    assert "^docker selects loopback" in launch("-x", "NCCL_SOCKET_IFNAME=^docker", "true").finish(125).err
    assert "GLOO_SOCKET_IFNAME=lo selects loopback" in launch("-x", "GLOO_SOCKET_IFNAME=lo", "true").finish().err


def test_the_script_behind_an_interpreter_is_compared(site, launch):
    for host, text in (("node01", "# new"), ("node02", "# old"), ("node03", "# new")):
        site.shell(host, f"echo '{text}' >/run/train.py")
    assert re.search("the hash of .*; node02 differs", launch(sys.executable, "/run/train.py").finish().err)


def test_a_small_dev_shm_is_a_warning(run, site):
    command = f"mount -t tmpfs -o size=64m none /dev/shm; CUDA_VISIBLE_DEVICES=0 {site.dlaunch} true"
    assert "/dev/shm has only 64 MiB free" in run.spawn(*site.on("node01"), "sh", "-c", command).finish().err


def test_the_doctor_finds_nothing_on_healthy_nodes(doctor):
    assert doctor().finish().out == (
        "NODE    GPUS  MODEL  DRIVER  ADDRESS    MTU   STATUS\n"
        "node01  0     -      -       10.77.0.1  1500  ok\n"
        "node02  0     -      -       10.77.0.2  1500  ok\n"
        "node03  0     -      -       10.77.0.3  1500  ok\n"
        "\nNo problem found.\nNCCL check skipped: there is no GPU\n"
    )


def test_the_doctor_reports_each_finding_with_its_fix(site, doctor):
    give_gpus(site, "ok ok", "ok lost", "550.2")
    report = json.loads(doctor("--json").finish(1).out)
    assert not report["ok"] and report["nccl"]["status"] == "skipped"
    assert [(node["gpus"], node["status"]) for node in report["nodes"]] == [(2, "ok"), (2, "error"), (2, "ok")]
    assert [(finding["severity"], finding["hosts"]) for finding in report["findings"]] == [
        ("error", ["node02"]),
        ("warning", ["node02"]),
    ]
    assert "error: node02: NVML reports GPU 1 lost\n  fix: exclude the node" in doctor().finish(1).out


def test_the_doctor_finds_two_nodes_that_cannot_reach_each_other(site, launch, doctor):
    site.firewall("node03", "ip saddr 10.77.0.2 tcp flags == syn drop")
    launch("true").finish()
    assert "error: node02: cannot reach node03 (10.77.0.3: Connection timed out)" in doctor().finish(1).out


def test_the_doctor_singles_out_the_node_whose_link_is_slow(site, doctor):
    site.shell("node02", "tc qdisc add dev eth0 root tbf rate 8mbit burst 32k latency 100ms")
    (finding,) = json.loads(doctor("--json").finish().out)["findings"]
    assert (finding["severity"], finding["hosts"]) == ("warning", ["node02"])
    assert "its link is slow: under 34 Mbit/s with node01, node03" in finding["text"]


def test_the_doctor_singles_out_the_node_whose_link_drops_large_packets(site, doctor):
    site.firewall("node03", "ip saddr { 10.77.0.1, 10.77.0.2 } meta length > 1400 tcp sport != 20001 drop")
    # The store's port stays whole, or the examiners could not compare their results.
    (finding,) = json.loads(doctor("--json", "--master-port", 20001).finish(1).out)["findings"]
    assert finding["hosts"] == ["node03"] and "its link is broken" in finding["text"]


def test_the_doctor_reports_a_host_that_it_cannot_enter(doctor):
    report = json.loads(doctor("--json", "--hosts", "node01,nowhere").finish(1).out)
    assert "Could not resolve hostname nowhere" in report["findings"][0]["text"]


def test_the_doctor_works_as_peers_and_for_an_ordinary_user(run, site):
    flags = ["doctor", "--nnodes", 2, "--rdzv-endpoint", "node01", "--rdzv-id", "j"]
    peers = [run.spawn(*site.as_researcher(host), site.dlaunchctl, *flags) for host in ("node01", "node02")]
    assert [peer.finish().out.count(" ok\n") for peer in peers] == [2, 2]
