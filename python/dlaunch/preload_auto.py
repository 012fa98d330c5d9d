"""The choices of `--preload auto`: which modules the program imports first, and which of those ranks can share.

dlaunch writes this file beside preload.py, and it must run on Python 3.8.
"""

from __future__ import annotations

import ast
import builtins
import collections
import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    # A module, and the names that the program takes from it.
    Import = tuple[str, list[str]]

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def may_affect_imports(statement: ast.stmt) -> bool:
    """Whether it is a call for its own sake, such as load_dotenv(), or sets a variable or the path."""
    if isinstance(statement, DEFINITIONS):
        return False
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            return True
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            return True
    return False


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__name__'" in ast.dump(statement.test)


def is_installed(path: str) -> bool:
    folders = [os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages()]
    return "-packages/" in path or path.startswith(tuple(folder + "/" for folder in folders))


def find_sources(module: str) -> list[tuple[str, str]] | None:
    """The name and file of a module, after those of its packages. Unlike an import, this runs none of them.

    None if there is no such module. Empty if it is built in, or installed.
    """
    parts = module.split(".")
    spec = None if parts[0] in sys.modules else importlib.util.find_spec(parts[0])
    if parts[0] in sys.modules or (spec and spec.origin and (not spec.has_location or is_installed(spec.origin))):
        return []
    sources = []
    for depth in range(1, len(parts) + 1):
        if spec and depth > 1:
            spec = importlib.machinery.PathFinder.find_spec(
                parts[depth - 1], list(spec.submodule_search_locations or [])
            )
        if not spec:
            return None
        if spec.origin and is_installed(spec.origin):
            return []  # It is part of a namespace package.
        if spec.origin and spec.origin.endswith(".py"):
            sources.append((".".join(parts[:depth]), spec.origin))
    return sources or None


class ImportFinder:
    """Reads a program's imports in their order, up to the first statement that could change what they do.

    The project's own modules are read too, and never imported: they may do anything, and an edit should count at once.
    """

    def __init__(self) -> None:
        self.imports: list[Import] = []
        self.seen: set[str] = set()
        self.has_stopped = False

    def read(self, path: str, package: str, is_program: bool = False) -> None:
        if path in self.seen:
            return
        self.seen.add(path)
        try:
            with open(path, "rb") as file:
                statements = ast.parse(file.read(), path).body
        except (OSError, SyntaxError, ValueError):
            self.has_stopped = True  # The ranks will say why.
            return
        for statement in statements:
            if self.has_stopped:
                return
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    self.follow(alias.name, [])
            elif isinstance(statement, ast.ImportFrom):
                with contextlib.suppress(ImportError, ValueError):
                    module = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
                    self.follow(module, [alias.name for alias in statement.names if alias.name != "*"])
            elif is_program or not is_main_guard(statement):
                self.has_stopped = may_affect_imports(statement)

    def follow(self, module: str, names: list[str]) -> None:
        if find_sources(module) == []:
            self.imports.append((module, names))
            return
        for each in (module, *(f"{module}.{name}" for name in names)):
            self.read_module(each)

    def read_module(self, module: str) -> None:
        for name, path in find_sources(module) or []:
            self.read(path, name if path.endswith("/__init__.py") else name.rpartition(".")[0])


def find_imports(words: list[str]) -> list[Import]:
    """`words` are Python's arguments, from the script or -m on."""
    finder = ImportFinder()
    if words[0] == "-m":
        finder.follow(words[1], ["__main__"])
        # An installed one is to run as __main__, and not to be imported.
        return [] if find_sources(words[1]) == [] else finder.imports
    if words[0] != "-c":
        finder.read(words[0], "", is_program=True)
    return finder.imports


def running_modules() -> list[str]:
    """Those whose code is being run by an import, the innermost first."""
    names = []
    frame: Any = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            names.append(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    return names


class ImportTrial:
    """Imports modules, and notes which of them do what ranks cannot share, and which others import those."""

    def __init__(self, find_fault: Callable[[], str]) -> None:
        """`find_fault` says what has gone wrong since it was last asked, if anything."""
        self.find_fault = find_fault
        self.importers: dict[str, set[str]] = collections.defaultdict(set)
        # What each module has done, in the order in which that was found.
        self.faults: dict[str, str] = {}
        self.loaded_before = set(sys.modules)
        self.is_watching = False

    def blame_running_module(self, fault: str) -> None:
        self.faults.setdefault(running_modules()[0], fault)

    def watch(self, names: list[str], load: Callable[[], Any]) -> Any:
        # A module that has kept the function in place of importlib's goes on calling it.
        if not self.is_watching:
            return load()
        importer, count = running_modules()[0], len(sys.modules)
        for name in names:
            self.importers[name].add(importer)
        module = load()
        if len(sys.modules) != count and (fault := self.find_fault()):
            # The newest entry is the module whose code has just ended.
            self.faults.setdefault(
                next((name for name in names if name == next(reversed(sys.modules))), names[0]), fault
            )
        return module

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        statement, function = builtins.__import__, importlib.import_module

        def by_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            whole = importlib.util.resolve_name("." * level + name, globals.get("__package__")) if level else name
            names = [whole, *(f"{whole}.{each}" for each in fromlist or ())]
            return self.watch(names, lambda: statement(name, globals, locals, fromlist, level))

        def by_function(name: str, package: str | None = None) -> Any:
            return self.watch([importlib.util.resolve_name(name, package)], lambda: function(name, package))

        builtins.__import__, importlib.import_module, self.is_watching = by_statement, by_function, True
        try:
            yield
        finally:
            builtins.__import__, importlib.import_module, self.is_watching = statement, function, False

    def run(self, imports: list[Import]) -> None:
        with self.watching():
            for module, names in imports:
                try:
                    __import__(module, {}, {}, names)
                    for name in names:
                        getattr(sys.modules[module], name)  # A lazy package imports only now.
                except Exception as error:
                    self.faults.setdefault(module, f"failed: {type(error).__name__}: {error}")
                    return  # The program would not get further either.

    def shareable(self) -> list[str]:
        """The modules that were loaded, less those at fault, those in them, and all that lead to any of these."""
        left_out: set[str] = set()
        waiting = [name for name in self.faults if name != "__main__"]
        while waiting:
            name = waiting.pop()
            if name not in left_out:
                left_out.add(name)
                waiting += self.importers[name]
                waiting += (each for each in sys.modules if each.startswith(name + "."))
        # Some entries are aliases, or were made by another module.
        specs = {name: getattr(module, "__dict__", {}).get("__spec__") for name, module in list(sys.modules.items())}
        loaded = [name for name, spec in specs.items() if spec and spec.name == name and spec.loader]
        return [name for name in loaded if name not in left_out and name not in self.loaded_before]
