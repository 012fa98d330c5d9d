"""Copies dlaunch's output to Python's streams, which in a notebook have no descriptor to hand down."""

from __future__ import annotations

import codecs
import os
import selectors
from typing import Any, Mapping, TextIO

TAIL_BYTES = 4096


class OutputCopy:
    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.tail = b""

    def write(self, data: bytes) -> bool:
        """False if the stream takes no more."""
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        if self._stream is None:
            return True
        try:
            if hasattr(self._stream, "buffer"):
                self._stream.flush()
                self._stream.buffer.write(data)
            else:
                self._stream.write(self._decoder.decode(data))
            self._stream.flush()
        except Exception:
            return False
        return True


def copy_output(copies: Mapping[Any, OutputCopy]) -> None:
    """Returns when every pipe has ended. One whose reader has gone is closed, so that dlaunch stops the job."""
    with selectors.PollSelector() as selector:
        for pipe in copies:
            selector.register(pipe, selectors.EVENT_READ, pipe)
        while selector.get_map():
            for key, _ in selector.select():
                data = os.read(key.fd, 1 << 16)
                if not data or not copies[key.data].write(data):
                    selector.unregister(key.data)
                    key.data.close()
