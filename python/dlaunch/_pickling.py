"""Turns a call into bytes for the ranks, and their results back into objects."""

from __future__ import annotations

import inspect
import io
import linecache
import marshal
import os
import pickle
import site
import sys
import types
from typing import Any, Callable

import cloudpickle

from ._rank import FOLDER_VARIABLE


class CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what goes by value, which is what the ranks cannot import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.source_files: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, types.CodeType):
            # cloudpickle would drop the name of its file, which tracebacks and stacks need.
            self.source_files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            self.classes.append(value)
        return reduced


class ResultUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, classes: list[type]) -> None:
        super().__init__(file)
        self._classes = classes

    def persistent_load(self, place: int) -> type:
        return self._classes[place]

    def find_class(self, module: str, name: str) -> Any:
        return (
            load_storage_on_cpu
            if (module, name) == ("torch.storage", "_load_from_bytes")
            else super().find_class(module, name)
        )


def load_storage_on_cpu(data: bytes) -> object:
    """A rank's GPU means nothing here, and this host may have none."""
    import torch

    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)


def cloudpickle_sources() -> dict[str, str]:
    names = [name for name in sys.modules.copy() if name.partition(".")[0] == "cloudpickle"]
    return {name: inspect.getsource(sys.modules[name]) for name in names}


def is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def import_folders() -> list[tuple[str, int]]:
    """What the user has added to sys.path, such as the script's folder, each with its owner.

    Those in the working directory follow again as relative paths, which hold in a checkout that chdir names.
    """
    own = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)]
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str) and os.path.exists(path or ".")]
    added = [path for path in paths if not any(is_within(path, folder) for folder in own)]
    relative = [os.path.relpath(path) for path in added if is_within(path, os.getcwd())]
    return [(path, os.stat(path).st_uid) for path in dict.fromkeys(added + relative)]


def name_unpicklable(arguments: tuple[object, ...]) -> str:
    for place, argument in enumerate(arguments, 1):
        try:
            cloudpickle.dumps(argument)
        except Exception:
            return f"argument {place}, a {type(argument).__name__}"
    return "the function, or a global or enclosed variable that it uses"


class PickledCall:
    def __init__(self, function: Callable[..., object], arguments: tuple[object, ...]) -> None:
        file = io.BytesIO()
        pickler = CallPickler(file)
        try:
            pickler.dump((function, arguments))
        except Exception as error:
            raise pickle.PicklingError(
                f"dlaunch.run cannot send {name_unpicklable(arguments)}: {error}; make such objects inside the function"
            ) from None
        self._classes = pickler.classes.copy()
        # The second is the globals of each module that went by value.
        pickler.dump((self._classes, list(pickler.globals_ref.values())))
        self.call = file.getvalue()
        folders = import_folders()
        # dlaunch points a path in a variable at the node's copy of the folder of sync.
        self.variables = {FOLDER_VARIABLE.format(place): path for place, (path, _) in enumerate(folders)}
        # The arguments of _rank.adopt_context.
        self.context = pickle.dumps(
            {
                "modules": cloudpickle_sources(),
                "folders": folders,
                "sources": {name: linecache.getlines(name) for name in pickler.source_files},
            }
        )

    def load_result(self, rank: int, file: io.BytesIO) -> Any:
        file.seek(0)
        try:
            return ResultUnpickler(file, self._classes).load()
        except Exception as error:
            raise pickle.UnpicklingError(
                f"the job has succeeded, but {sys.executable} cannot load the result of rank {rank}: {error}; "
                "return only what can be imported here too"
            ) from error
