"""Hostfiles and environment files open in every encoding that release 0.1.0 opened."""

import json

import pytest

from compatibility.recordings import RELEASE

TEXT = RELEASE / "text"


def stored(kind):
    return pytest.mark.parametrize("path", sorted(TEXT.glob(f"*.{kind}")), ids=lambda path: path.stem)


@pytest.fixture(params=["usual", "slim"])
def image(request, run):
    """Slim container images have no locales."""
    run.env["LC_ALL"] = "C.UTF-8" if request.param == "usual" else "absent.UTF-8"


@stored("hostfile")
def test_a_hostfile_opens(run, image, path):
    nodes = json.loads(run.run("--hostfile", path, "--dry-run=json", "true").out)["nodes"]
    assert [(node["host"], node["ranks"]) for node in nodes] == [("alpha", 2), ("beta", 3)]


@stored("variables")
def test_an_environment_file_opens(run, image, path):
    # Bytes that are not UTF-8 pass as they are.
    second = b"caf\xe9" if path.stem == "latin-1" else "é € 𝄞".encode()
    assert run.run("--env-file", path, "printenv", "FIRST", "SECOND").raw == b"plain\n" + second + b"\n"
