"""`python -m dlaunch` becomes the dlaunch executable, whose ranks get this Python."""

import os
import signal
import sys

from ._command import find_program, job_environment


def main() -> None:
    try:
        program = find_program("dlaunch")
    except FileNotFoundError as error:
        sys.exit(f"dlaunch: {error}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, which exec would pass on.
    os.execve(program, [program, *sys.argv[1:]], job_environment())


if __name__ == "__main__":
    main()
