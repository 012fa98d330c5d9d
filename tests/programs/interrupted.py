"""Runs examples/train.py, named by the first argument, so that a test has time to break each attempt.

Until a file named `calm` exists, an attempt announces itself as attempts.py does after some steps,
and halts some steps later.
"""

import itertools
import os
import runpy
import signal
import sys

from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)


def after_step(*_):
    step = next(steps)
    if step == 15:
        names = ("DLAUNCH_ATTEMPT", "TORCHELASTIC_RESTART_COUNT", "WORLD_SIZE", "NODE_RANK", "RANK")
        facts = " ".join(os.environ[name] for name in names)
        os.write(1, f"running {facts} {os.getpid()} {os.uname().nodename} 0\n".encode())
    if step == 45:
        signal.pause()


if not os.path.exists("calm"):
    register_optimizer_step_post_hook(after_step)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
