"""A rank that announces each attempt and waits: USR1 ends it with 0, and ALRM with 3."""

import os
import signal
import sys

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGALRM})
names = ("DLAUNCH_ATTEMPT", "TORCHELASTIC_RESTART_COUNT", "WORLD_SIZE", "NODE_RANK", "RANK")
facts = " ".join(os.environ[name] for name in names)
os.write(1, f"running {facts} {os.getpid()} {os.uname().nodename} {os.environ['MASTER_PORT']}\n".encode())
sys.exit(0 if signal.sigwait({signal.SIGUSR1, signal.SIGALRM}) == signal.SIGUSR1 else 3)
