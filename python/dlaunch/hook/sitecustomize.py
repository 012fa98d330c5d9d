# Python runs this at its start, because dlaunch puts this folder first in a rank's PYTHONPATH. It installs dlaunch's
# hook, steps aside, and runs the sitecustomize that it hides. Any Python may read it, so it keeps to Python 2's syntax.

import sys

try:  # noqa: SIM105
    if sys.version_info >= (3, 8):  # noqa: UP036
        __import__("_dlaunch_hook").install()
except Exception:
    pass  # The program runs unwatched.

sys.path[:] = [folder for folder in sys.path if folder != __file__.rpartition("/")[0]]
this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nobody holds.
# If there is no other, this raises the ImportError that Python expects.
__import__("sitecustomize")
