"""A rank that reports every signal it gets.

Arguments are SIGNAL=CODE, to exit with that code after that signal, or RANK:SIGNAL=CODE for one rank.
"""

import os
import signal
import sys

rank = os.environ["RANK"]
exits = dict(argument.split("=") for argument in sys.argv[1:])
signals = {signal.Signals["SIG" + name] for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU")}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
os.write(1, f"ready {rank} {os.getpid()}\n".encode())
while True:
    name = signal.Signals(signal.sigwait(signals)).name.removeprefix("SIG")
    os.write(1, f"got {name} {rank}\n".encode())
    if code := exits.get(f"{rank}:{name}", exits.get(name)):
        sys.exit(int(code))
