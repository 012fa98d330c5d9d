import pytest

pytest.register_assert_rewrite("compatibility.dlaunch_effects", "compatibility.recorded_agent")
