"""Checks the rules in docs/architecture.md: which folder may include which, and how much a folder holds.

Takes the paths of the C++ files, relative to the working directory.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A file may include from its own folder, and from those after it.
FOLDERS = """
    launcher launcher/ctl launcher/roles launcher/detach launcher/fan_out launcher/ssh launcher/plan
    launcher/schedulers launcher/options launcher/hosts
    agent agent/ssh agent/time_limit agent/mpi agent/rendezvous agent/report agent/process agent/sweep agent/io
    agent/diagnosis agent/watch agent/evidence agent/plan agent/node
    rendezvousd/service rendezvousd/failover rendezvousd/server rendezvousd/store
    rendezvousd/job rendezvousd/fence rendezvousd/diagnosis
    common/etcd common/library common/include/dlaunch common/net common/protocol common/os common
""".split()  # noqa: SIM905
UNORDERED = ("tests", "examples")
MOST_UNITS = 20

HEAVY_LIBRARY = re.compile(r"<(boost|CLI|nlohmann|spdlog)/")
# These wrap a heavy library, and are for source files only.
HEAVY_HEADERS = {
    "agent/report/finding_json.hpp",
    "agent/report/history_json.hpp",
    "common/json.hpp",
    "common/os/await.hpp",
    "common/protocol/codec.hpp",
    "rendezvousd/job/record_codec.hpp",
}


def check_includes(file: Path) -> Iterator[str]:
    folder = str(file.parent)
    if folder not in FOLDERS:
        yield f"{file}: {folder} is not in the list in scripts/check_layout.py; add it at its place in the order"
        return
    is_light_header = file.suffix == ".hpp" and str(file) not in HEAVY_HEADERS
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := re.match(r'#\s*include\s*([<"](.*)[>"])', line)):
            continue
        target = str(Path(include[2]).parent)
        if target.startswith(UNORDERED) or target in FOLDERS[: FOLDERS.index(folder)]:
            yield f"{file}:{number}: {folder} may not include from {target}; move the type down, or the code up"
        if is_light_header and (HEAVY_LIBRARY.match(include[1]) or include[2] in HEAVY_HEADERS):
            yield f"{file}:{number}: {include[2]} is slow to compile; include it in a source file"


def check_sizes(files: list[Path]) -> Iterator[str]:
    units: defaultdict[Path, set[str]] = defaultdict(set)
    for file in files:
        units[file.parent].add(file.stem)
    for folder, names in units.items():
        if len(names) > MOST_UNITS:
            yield f"{folder} has {len(names)} units, and may have {MOST_UNITS}; split it"


def main() -> int:
    files = [Path(name) for name in sys.argv[1:]]
    findings = [finding for file in files if file.parts[0] not in UNORDERED for finding in check_includes(file)]
    findings += check_sizes(files)
    for finding in findings:
        print(finding, file=sys.stderr)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
