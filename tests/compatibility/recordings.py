"""What release 0.1.0 did, as recorded in tests/data/release-0.1.0."""

import json
import shutil

from support.processes import DATA

RELEASE = DATA / "release-0.1.0"


def recorded(name):
    return json.loads((RELEASE / name).read_text())


def install_site(run):
    """Copies the stored configuration, keys and state into the test's folder. Git keeps no private modes."""
    site = shutil.copytree(RELEASE / "site", run.folder / "site")
    for key in site.rglob("*.key"):
        key.chmod(0o600)
    return site
