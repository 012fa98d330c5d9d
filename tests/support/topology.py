"""A made-up machine for hwloc to read, for tests of CPU binding."""

import os

import pytest


def two_socket_machine(run, gpus):
    """Two sockets, each with one real CPU and the GPU whose XML attributes are in `gpus`.

    Returns those CPUs, and the file for HWLOC_XMLFILE.
    """
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2 or cpus[1] > 31:
        pytest.skip("needs two CPUs with low numbers")

    def sets(*nodes):
        cpuset, nodeset = hex(sum(1 << cpus[node] for node in nodes)), hex(sum(1 << node for node in nodes))
        return f'cpuset="{cpuset}" complete_cpuset="{cpuset}" nodeset="{nodeset}" complete_nodeset="{nodeset}"'

    sockets = "".join(
        f'<object type="Package" os_index="{node}" {sets(node)}>'
        f'<object type="NUMANode" os_index="{node}" {sets(node)}/>'
        f'<object type="PU" os_index="{cpus[node]}" {sets(node)}/>'
        f"<object {gpus[node]}/></object>"
        for node in (0, 1)
    )
    machine = f'<object type="Machine" {sets(0, 1)}>{sockets}</object>'
    return cpus, run.script("machine.xml", f'<?xml version="1.0"?>\n<topology version="2.0">{machine}</topology>')
