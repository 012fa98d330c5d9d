"""The program of each rank of dlaunch.run: it fetches the call from the caller, makes it, and sends back the result.

It reaches the ranks as text, and may need only the standard library. Its last argument names an abstract Unix socket:
the caller's own, or in a fan-out that of the node's agent, which relays over dlaunch's links.

A frame is its length, the length of its body, the body, and what relays have appended; a reply ends with the same. The
body of a request is a REQUEST and its data, and that of a reply only data.
"""

from __future__ import annotations

import importlib.util
import io
import linecache
import os
import pickle
import socket
import struct
import sys
import traceback
from typing import Any, BinaryIO

PIECE_BYTES = 512 << 10
LENGTH = struct.Struct("<I")
# What is asked, the attempt, the rank, and the offset of the piece to fetch.
REQUEST = struct.Struct("<BIIQ")
FETCH_CONTEXT, FETCH_CALL, ADD_TO_RESULT, END_RESULT, ADD_TO_TRACEBACK = range(5)
FOLDER_VARIABLE = "DLAUNCH_CALL_FOLDER_{}"


def is_own_user(connection: socket.socket) -> bool:
    """Anybody can connect to an abstract socket, or take its name."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return bool(user == os.geteuid())


def send_frame(connection: socket.socket, body: bytes, origin: bytes = b"") -> None:
    lengths = LENGTH.pack(LENGTH.size + len(body) + len(origin)) + LENGTH.pack(len(body))
    connection.sendall(b"".join((lengths, body, origin)), socket.MSG_NOSIGNAL)


def receive_frame(stream: BinaryIO) -> tuple[bytes, bytes]:
    """The body, and what relays have appended."""

    def read(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise ConnectionError("the other end has hung up")
        return data

    (whole,), (body,) = LENGTH.unpack(read(LENGTH.size)), LENGTH.unpack(read(LENGTH.size))
    return read(body), read(whole - LENGTH.size - body)


class Caller:
    def __init__(self, socket_name: str) -> None:
        self._socket_name = socket_name
        # Read now, since the function may change them.
        self._identity = int(os.environ["DLAUNCH_ATTEMPT"]), int(os.environ["RANK"])

    def ask(self, what: int, data: bytes = b"", offset: int = 0) -> bytes:
        """Connects each time, so that the function and its children have no descriptor of ours."""
        try:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
                connection.settimeout(None)  # Whatever default the function has set.
                connection.connect("\0" + self._socket_name)
                if not is_own_user(connection):
                    raise PermissionError("its socket belongs to another user")
                send_frame(connection, REQUEST.pack(what, *self._identity, offset) + data)
                return receive_frame(replies)[0]
        except OSError as error:
            sys.exit(
                f"dlaunch.run: a rank on {socket.gethostname()} cannot reach its caller: {error}; "
                "a container must share the node's network and user"
            )

    def fetch(self, what: int) -> io.BytesIO:
        whole = io.BytesIO()
        while whole.write(self.ask(what, offset=whole.tell())) == PIECE_BYTES:
            pass
        whole.seek(0)
        return whole


class Upload:
    """A file that is written straight to the caller, so that a large result is not held twice."""

    def __init__(self, caller: Caller, what: int) -> None:
        self._caller, self._what = caller, what

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        for start in range(0, len(view), PIECE_BYTES):
            self._caller.ask(self._what, bytes(view[start : start + PIECE_BYTES]))


class SentModules:
    """Imports the caller's cloudpickle from its text. This node may have another version, or none."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, *_: object) -> Any:
        if name not in self._sources:
            return None
        return importlib.util.spec_from_loader(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self._sources[module.__name__], f"<{module.__name__}>", "exec", dont_inherit=True), vars(module))


def is_owned_by(path: str, owner: int) -> bool:
    try:
        return os.stat(path).st_uid in (owner, os.geteuid())
    except OSError:
        return False


def adopt_context(
    modules: dict[str, str], folders: list[tuple[str, int]], sources: dict[str, list[str]]
) -> dict[str, str]:
    """Returns this node's path for each of the caller's folders."""
    for name in modules:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, SentModules(modules))
    importlib.import_module("cloudpickle")
    here = {path: os.environ.pop(FOLDER_VARIABLE.format(n), path) for n, (path, _) in enumerate(folders)}
    # On this host, a stranger may have made a folder of the same name, as in /tmp.
    sys.path[:0] = [os.path.abspath(here[path]) for path, owner in folders if is_owned_by(here[path], owner)]
    # Tracebacks show these lines. Without a time of modification, they are never read again.
    linecache.cache.update({name: (0, None, lines, name) for name, lines in sources.items()})
    return here


def load_call(caller: Caller) -> tuple[Any, tuple[Any, ...], list[type]]:
    """The function, its arguments, and the classes that came with them by value."""
    folders_here = adopt_context(**pickle.load(caller.fetch(FETCH_CONTEXT)))
    unpickler = pickle.Unpickler(caller.fetch(FETCH_CALL))
    try:
        function, arguments = unpickler.load()
    except Exception as error:
        cure = "; install it there, or send your code with sync=" if isinstance(error, ImportError) else ""
        raise pickle.UnpicklingError(
            f"{sys.executable} on {socket.gethostname()} cannot load the function and its arguments: {error}{cure}"
        ) from error
    classes, namespaces = unpickler.load()
    for namespace in namespaces:
        folder, name = os.path.split(namespace.get("__file__") or "")
        if folder in folders_here:
            namespace["__file__"] = os.path.join(folders_here[folder], name)
    # Plain pickle looks for them there, as in torch.save and all_gather_object.
    vars(sys.modules["__main__"]).update({kind.__qualname__: kind for kind in classes if kind.__module__ == "__main__"})
    return function, arguments, classes


def send_result(caller: Caller, result: object, classes: list[type]) -> None:
    import cloudpickle

    places = {id(kind): place for place, kind in enumerate(classes)}

    class ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            """The caller has its own classes. Sent back by value, they would have their methods overwritten."""
            return places.get(id(value))

    try:
        ResultPickler(Upload(caller, ADD_TO_RESULT)).dump(result)
    except Exception as error:
        raise pickle.PicklingError(
            f"the function's result, a {type(result).__name__}, cannot be pickled: {error}; return plain data"
        ) from None
    caller.ask(END_RESULT)


def main() -> None:
    caller = Caller(sys.argv[-1])
    del sys.argv[1:]
    try:
        function, arguments, classes = load_call(caller)
        send_result(caller, function(*arguments), classes)
    except Exception as error:
        below_main = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, below_main))
        # Printed first, since dlaunch dates a failure from its traceback.
        print(text, end="", file=sys.stderr, flush=True)
        Upload(caller, ADD_TO_TRACEBACK).write(text.encode(errors="backslashreplace"))
        sys.exit(1)


if __name__ == "__dlaunch_rank__":
    main()
