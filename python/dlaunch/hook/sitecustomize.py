# Python runs this at its start, because dlaunch puts this folder first in a rank's PYTHONPATH. It installs dlaunch's
# hook, steps aside, and runs the sitecustomize that it hides. Any Python may read it, so it keeps to Python 2's syntax.

import os
import sys

try:  # noqa: SIM105
    if sys.version_info >= (3, 8):  # noqa: UP036
        __import__("_dlaunch_hook").install()
except Exception:
    pass  # The program runs unwatched.

own = os.path.dirname(__file__)
given = os.environ.get("PYTHONPATH", "").split(":")
# A final slash says that PYTHONPATH was empty before. A script that has added to it since, as in src:$PYTHONPATH, would
# have left an empty entry, which stands for the working directory.
in_its_place = [os.path.realpath("/proc/self/cwd")] if own + "/" in given and len(given) > 1 else []
sys.path[:] = [each for folder in sys.path for each in (in_its_place if folder == own else [folder])]
this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nobody holds.
# If there is no other, this raises the ImportError that Python expects.
__import__("sitecustomize")
