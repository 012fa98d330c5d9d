"""Runs distributed jobs from a script or a notebook, by way of the dlaunch executable."""

from ._call import run
from ._job import Job, JobFailed, start

__all__ = ["Job", "JobFailed", "run", "start"]
