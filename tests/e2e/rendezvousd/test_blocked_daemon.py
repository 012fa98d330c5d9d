"""Nothing that blocks holds up the daemon's loop."""

import contextlib
import fcntl
import os
import signal

import pytest

from support.processes import RENDEZVOUSD, await_condition


def test_it_serves_and_obeys_term_while_nobody_reads_its_log(run):
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb", buffering=0) as log:
        log.write(bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
        daemon = run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", stderr=log)
        address = daemon.wait_for(r"^listening on (.*)\n")[0]
        for job in ("first", "second"):  # The end of each is logged.
            run.run("--daemon", address, "--rdzv-id", job, "--nnodes", 1, "true")
        daemon.signal(signal.SIGTERM)
        daemon.finish()


def test_it_serves_and_obeys_term_while_a_reload_waits_for_its_file(run):
    config = run.script("site.json", "{}")
    daemon = run.daemon("--config", config)
    config.unlink()
    os.mkfifo(config)  # A stand-in for a file on a hung mount.
    daemon.signal(signal.SIGHUP)
    run.run("--daemon", daemon.address, "--rdzv-id", "job", "--nnodes", 1, "true")
    daemon.signal(signal.SIGTERM)
    daemon.finish()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("file", ["site.json", "state.count"])
def test_it_obeys_a_signal_while_its_start_waits_for_a_file(run, file, number):
    path = run.folder / file
    os.mkfifo(path)  # A stand-in for a file on a hung mount.
    flags = ["--config", path] if file == "site.json" else ["--state-dir", run.folder]
    daemon = run.spawn(RENDEZVOUSD, "--listen", "127.0.0.1:0", *flags)

    def open_once_it_is_read():
        with contextlib.suppress(OSError):
            return os.open(path, os.O_WRONLY | os.O_NONBLOCK)

    with open(await_condition(open_once_it_is_read, "the daemon to open the file"), "wb"):
        daemon.signal(number)
        assert daemon.finish().out == ""
