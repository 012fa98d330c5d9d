"""scripts/check_layout.py, which the lint runs, on small trees."""

import sys

import pytest

from support.processes import ROOT


def check(run, files, code):
    for name, text in files.items():
        run.script(name, text)
    return run.spawn(sys.executable, ROOT / "scripts/check_layout.py", *files).finish(code).err


def test_includes_may_point_down(run):
    files = {"agent/io/a.cpp": '#include "agent/plan/b.hpp"\n#include "common/c.hpp"\n#include <boost/asio.hpp>\n'}
    assert check(run, files, 0) == ""


@pytest.mark.parametrize(
    ("file", "include", "finding"),
    [
        ("agent/plan/a.cpp", '"agent/io/b.hpp"', ":1: agent/plan may not include from agent/io"),
        ("common/os/a.hpp", '"rendezvousd/job/b.hpp"', "common/os may not include from rendezvousd/job"),
        ("launcher/a.cpp", '"tests/unit/b.hpp"', "launcher may not include from tests/unit"),
        ("agent/utils/a.cpp", "<string>", "agent/utils is not in the list"),
        ("agent/a.hpp", "<boost/asio.hpp>", "boost/asio.hpp is slow to compile"),
        ("agent/a.hpp", '"common/json.hpp"', "common/json.hpp is slow to compile"),
    ],
)
def test_a_wrong_include_is_named(run, file, include, finding):
    assert finding in check(run, {file: f"#include {include}\n"}, 1)


def test_a_folder_holds_twenty_units(run):
    files = {f"agent/unit{number}.{suffix}": "" for number in range(20) for suffix in ("cpp", "hpp")}
    check(run, files, 0)
    assert "agent has 21 units" in check(run, {**files, "agent/more.hpp": ""}, 1)
