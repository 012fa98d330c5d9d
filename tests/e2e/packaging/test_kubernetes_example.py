"""configs/kubernetes.yaml, against what dlaunch asks of a container."""

import re

from support.processes import ROOT

MANIFEST = (ROOT / "configs/kubernetes.yaml").read_text()


def test_a_pod_outlasts_dlaunchs_own_stop():
    default = re.search(r"\| `--shutdown-timeout .*else `(\d+)s`", (ROOT / "docs/options.md").read_text())[1]
    assert int(re.search(r"terminationGracePeriodSeconds: (\d+)", MANIFEST)[1]) > int(default) + 15


def test_a_pod_has_shared_memory_of_its_own():
    name = re.search(r"\{name: (\w+), mountPath: /dev/shm\}", MANIFEST)[1]
    assert re.search(rf"name: {name}\s+emptyDir: \{{medium: Memory, sizeLimit: \d+Gi\}}", MANIFEST)
