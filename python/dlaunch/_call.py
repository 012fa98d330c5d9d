"""dlaunch.run: one function, called in every rank of a job."""

from __future__ import annotations

import contextlib
import inspect
import sys
from typing import Any, Callable, TypeVar

from . import _rank
from ._job import Job, JobFailed
from ._pickling import PickledCall
from ._server import CallServer, Outcomes

Result = TypeVar("Result")

# What each rank runs first, in a form that every Python can. A pickled function is bytecode, which only one can.
PROLOGUE = """
import socket, sys
if "%d.%d" % sys.version_info[:2] != {version!r}:
    sys.exit(
        "dlaunch.run was called from Python {version}, but %s on %s is Python %d.%d, and cannot load its functions; "
        "name a Python {version} with env=dict(PYTHON_EXEC=PATH)"
        % ((sys.executable, socket.gethostname()) + sys.version_info[:2])
    )
exec(compile({source!r}, "<dlaunch.run>", "exec"), dict(__name__="__dlaunch_rank__"))
"""


def rank_code() -> str:
    return PROLOGUE.format(version=f"{sys.version_info[0]}.{sys.version_info[1]}", source=inspect.getsource(_rank))


def with_whole_traceback(failure: JobFailed, outcomes: Outcomes) -> JobFailed:
    """The report has only the end of the culprit's."""
    report = failure.report
    if not report["cause"] or report["cause"].get("held_others_up") or outcomes.attempt != report["attempts"] - 1:
        return failure
    return JobFailed(report, outcomes.tracebacks[report["cause"]["rank"]].decode(errors="replace"))


def check_all_returned(report: dict[str, Any], outcomes: Outcomes) -> None:
    if "world_size" not in report:
        raise JobFailed({**report, "reason": "no rank was started, so there are no results"})
    for rank in range(report["world_size"]):
        if rank not in outcomes.returned:
            reason = f"rank {rank} exited 0 before its function had returned; use return in place of exit"
            raise JobFailed({**report, "reason": reason})


def run(function: Callable[..., Result], /, *args: object, **options: Any) -> list[Result]:
    """Calls `function(*args)` in every rank of a new job, and returns the results in the order of the ranks.

    Options are dlaunch's long flags, with _ for -, as in `run(train, 0.1, hosts=["a", "b"], nproc_per_node=8)`.
    Raises JobFailed unless every rank has returned. Ctrl-C stops the job.
    """
    if not callable(function):
        raise TypeError(f"dlaunch.run takes a function, not a {type(function).__name__}; dlaunch.start runs programs")
    pickled = PickledCall(function, args)
    name = getattr(function, "__name__", type(function).__name__)
    variables = {**pickled.variables, "DLAUNCH_CALL_CODE": rank_code()}
    with contextlib.closing(CallServer(pickled.context, pickled.call)) as server:
        try:
            with Job([name, server.socket_name], {**options, "python_call": True}, variables) as job:
                report = job.wait()
        except JobFailed as failure:
            raise with_whole_traceback(failure, server.outcomes) from None
    outcomes = server.outcomes
    check_all_returned(report, outcomes)
    return [pickled.load_result(rank, outcomes.results.pop(rank)) for rank in range(report["world_size"])]
