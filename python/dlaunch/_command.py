"""Where the executables are, and the flags and variables that they are given."""

from __future__ import annotations

import datetime
import functools
import importlib.metadata
import os
import shlex
import shutil
import sys
from typing import Mapping

# Given once for each item of a list. A list for `wrap` is the words of a command; any other has commas in between.
REPEATABLE = {"env", "env_file", "launcher_arg", "setup", "store_allow"}


@functools.lru_cache(maxsize=None)
def find_program(name: str) -> str:
    """The one that pip installed with this package, or else the one in PATH."""
    package = os.path.dirname(os.path.abspath(__file__))
    site = os.path.dirname(package)
    places = [os.path.join(site, "bin", name)]  # `pip install --target` puts it here, and records another place.
    for distribution in importlib.metadata.distributions(name="dlaunch", path=[site]):
        places += [str(file.locate()) for file in distribution.files or () if file.name == name]
    for place in (*places, name):
        if path := shutil.which(place):
            return os.path.abspath(path)
    raise FileNotFoundError(f"{name} was not installed with {package}, and is not in PATH; install dlaunch's wheel")


def job_environment() -> dict[str, str]:
    return {**os.environ, "DLAUNCH_CALLER_PYTHON": sys.executable}


def as_word(value: object) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def as_flags(options: Mapping[str, object]) -> list[str]:
    """Only spells them. The executable knows which options there are, and checks their values."""
    flags = []
    for name, value in options.items():
        if value is None:
            continue
        if isinstance(value, Mapping):
            words = [key if item is None else f"{key}={as_word(item)}" for key, item in value.items()]
        else:
            words = list(map(as_word, value if isinstance(value, (list, tuple, range)) else [value]))
        if name == "wrap" and isinstance(value, (list, tuple)):
            words = [shlex.join(words)]
        flags += [f"--{name.replace('_', '-')}={word}" for word in (words if name in REPEATABLE else [",".join(words)])]
    return flags
