"""CPU binding on hwloc's recordings of real GPU machines. The checks are in tests/unit; Catch2 2 cannot skip."""

import os
from pathlib import Path

import pytest

from support.processes import BIN


@pytest.mark.parametrize("machine", ["nvidiaDGX2", "power8gpudistances"])
def test_binding_on_a_recorded_machine(run, machine):
    folder = Path(os.environ.get("DLAUNCH_TEST_TOPOLOGIES", "")).absolute()
    if not (folder / f"{machine}.xml").exists():
        pytest.skip(f"{machine}.xml is not in $DLAUNCH_TEST_TOPOLOGIES")
    tests = run.spawn(BIN / "dlaunch-unit-tests", f"[{machine}]", env={"DLAUNCH_TEST_TOPOLOGIES": folder}).finish()
    assert "in 1 test case" in tests.out
