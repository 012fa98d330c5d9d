"""The README's two commands. CI also runs both for real."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.processes import ROOT


@pytest.mark.parametrize(("script", "package"), [("run", "libhwloc-dev"), ("test", "catch2")])
def test_without_root_the_missing_packages_are_named(run, script, package):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        # A stand-in for dpkg-query, on a machine that lacks one package.
        (folder / "dpkg-query").write_text(f'#!/bin/sh\n[ "$3" = {package} ] || printf installed\n')
        (folder / "dpkg-query").chmod(0o755)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
        job = run.spawn(*nobody, folder / "scripts" / script, env={"PATH": f"{folder}:/usr/bin:/bin"}, cwd=folder)
        assert job.finish(1).err.endswith(f"sudo apt-get install {package}\n")
