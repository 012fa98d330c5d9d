"""Turns a stop signal into SystemExit, so that the soak cleans up as it does at its normal end."""

import contextlib
import signal
import sys
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def exit_at_first_signal() -> None:
    def stop(received: int, _: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: None)  # A second one would break off the cleaning.
        sys.exit(128 + received)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts stop signals off until the block has ended. It does not block them, since children would inherit that."""
    arrived: list[int] = []
    handlers = {number: signal.signal(number, lambda received, _: arrived.append(received)) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])
