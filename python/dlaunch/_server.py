"""The caller's end of the protocol in _rank.py."""

from __future__ import annotations

import collections
import contextlib
import io
import secrets
import socket
import threading

from . import _rank


class Outcomes:
    """What the ranks of the latest attempt have sent."""

    def __init__(self, attempt: int) -> None:
        self.attempt = attempt
        self.results: dict[int, io.BytesIO] = collections.defaultdict(io.BytesIO)
        self.returned: set[int] = set()
        self.tracebacks: dict[int, bytearray] = collections.defaultdict(bytearray)


class CallServer:
    """Serves the call to this user's ranks, or to their launcher, until it is closed. Its socket has no file."""

    def __init__(self, context: bytes, call: bytes) -> None:
        self.socket_name = f"dlaunch-call-{secrets.token_hex(16)}"
        self.outcomes = Outcomes(0)
        self._files = {_rank.FETCH_CONTEXT: context, _rank.FETCH_CALL: call}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(None)
        self._listener.bind("\0" + self.socket_name)
        self._listener.listen(socket.SOMAXCONN)
        self._accepting = threading.Thread(target=self._accept, name="dlaunch-call", daemon=True)
        self._accepting.start()

    def close(self) -> None:
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)  # Ends the wait in accept.
        self._accepting.join()
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                connection, _ = self._listener.accept()
            except OSError:
                self._closed.wait(0.1)  # Unless it is closed, it is out of descriptors, and no event frees one.
                continue
            if _rank.is_own_user(connection):
                threading.Thread(target=self._serve, args=(connection,), name="dlaunch-call", daemon=True).start()
            else:
                connection.close()

    def _serve(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        with connection, connection.makefile("rb") as requests, contextlib.suppress(ConnectionError):
            while True:
                request, origin = _rank.receive_frame(requests)
                with self._lock:
                    reply = self._answer(request)
                _rank.send_frame(connection, reply, origin)

    def _answer(self, request: bytes) -> bytes:
        what, attempt, rank, offset = _rank.REQUEST.unpack_from(request)
        data = request[_rank.REQUEST.size :]
        if attempt > self.outcomes.attempt:
            self.outcomes = Outcomes(attempt)
        if what in self._files:
            return self._files[what][offset : offset + _rank.PIECE_BYTES]
        # A request of an earlier attempt can be slow on its way from another node.
        outcomes = self.outcomes if attempt == self.outcomes.attempt else Outcomes(attempt)
        if what == _rank.ADD_TO_RESULT:
            outcomes.results[rank].write(data)
        elif what == _rank.END_RESULT:
            outcomes.returned.add(rank)
        elif what == _rank.ADD_TO_TRACEBACK:
            outcomes.tracebacks[rank] += data
        return b""
