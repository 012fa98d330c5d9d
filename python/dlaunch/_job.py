"""A running dlaunch, as a child of this process."""

from __future__ import annotations

import atexit
import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
import threading
from typing import IO, Any, Mapping, Sequence

from ._command import as_flags, as_word, find_program, job_environment
from ._output import OutputCopy, copy_output

NO_SUCH_JOB = 1  # dlaunchctl's exit code

running_jobs: set[Job] = set()


class JobFailed(Exception):
    """A job that did not succeed.

    `report` is what --report writes. `traceback` is that of the rank that caused the failure, or else its last words;
    it is None if no rank is to blame. Where that rank only held the others up, it is that of the first to time out.
    """

    def __init__(self, report: dict[str, Any], traceback: str | None = None) -> None:
        super().__init__(report, traceback)
        self.report = report
        self.exit_code: int = report["exit_code"]
        failed = report.get("first_victim") or report["cause"] or {}
        self.traceback: str | None = traceback or failed.get("last_words") or None

    def __str__(self) -> str:
        hint = (self.report["cause"] or {}).get("hint")
        parts = (self.report["reason"], self.traceback, hint and f"hint: {hint}")
        return "\n".join(part.rstrip() for part in parts if part)


def spawn(
    argv: Sequence[str], options: Mapping[str, Any], variables: Mapping[str, str], report: IO[bytes]
) -> subprocess.Popen[bytes]:
    own_options = {"report": f"/proc/self/fd/{report.fileno()}", "stop_with_parent": os.getpid(), "detach": False}
    own_options["dry_run"] = options.get("dry_run") or False  # Like detach, whatever the environment says.
    return subprocess.Popen(
        [find_program("dlaunch"), *as_flags({**options, **own_options}), "--", *argv],
        env={**job_environment(), **variables},
        stdin=subprocess.DEVNULL if options.get("stdin_rank") is None else None,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[report.fileno()],
        start_new_session=True,  # The interrupt of another cell is not for this job.
    )


def open_report(path: str | None) -> IO[bytes]:
    """Unless the user wants the file, it has no name, and so cannot be left behind."""
    return open(os.path.expanduser(path), "w+b") if path else tempfile.TemporaryFile()


def no_history() -> dict[str, Any]:
    return {"stragglers": [], "history": [], "goodput": None, "history_totals": None}


def read_report(file: IO[bytes], returncode: int, errors: bytes) -> dict[str, Any]:
    """dlaunch writes none if it refuses its options, or is killed. Its last words then are the reason."""
    try:
        file.seek(0)
        return dict(json.load(file))
    except (OSError, ValueError):
        if returncode >= 0:
            exit_code, reason = returncode, errors.decode(errors="replace").strip() or None
        else:
            exit_code, reason = 128 - returncode, f"dlaunch was killed by signal {-returncode}"
        return {"version": 1, "job_id": None, "exit_code": exit_code, "reason": reason, "cause": None, **no_history()}


def dlaunchctl(*words: str) -> str | None:
    """What it prints, or None if there is no such job."""
    command = [find_program("dlaunchctl"), *words, "--local"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode not in (0, NO_SUCH_JOB):
        raise RuntimeError(result.stderr.strip())
    return result.stdout if result.returncode == 0 else None


class Job:
    """What `start` returns. The job is stopped at the end of a `with` block, and when this Python ends in any way."""

    def __init__(self, argv: Sequence[str], options: Mapping[str, Any], variables: Mapping[str, str]) -> None:
        if options.get("detach"):
            raise ValueError("a job of the Python API ends with its Python; run `dlaunch --detach` as a command")
        self._process: concurrent.futures.Future[subprocess.Popen[bytes]] = concurrent.futures.Future()
        self._report: dict[str, Any] = {}
        self._ended = threading.Event()
        # To the kernel a parent is a thread, so the one that starts dlaunch must last for as long as the job.
        threading.Thread(target=self._supervise, args=(argv, options, variables), name="dlaunch", daemon=True).start()
        try:
            self._process.result()
        except KeyboardInterrupt:
            self.stop()
            raise

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<dlaunch.Job {self.pid}: {'running' if self.exit_code is None else f'exit code {self.exit_code}'}>"

    @property
    def pid(self) -> int:
        """That of dlaunch, by which dlaunchctl knows the job."""
        return self._process.result().pid

    @property
    def exit_code(self) -> int | None:
        """None until the job has ended."""
        return self._report.get("exit_code")

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Returns the report of a job that has succeeded, and raises JobFailed for any other.

        After `timeout` seconds it raises TimeoutError, and the job goes on. Ctrl-C stops the job.
        """
        try:
            if not self._ended.wait(timeout):
                raise TimeoutError(f"the job of dlaunch {self.pid} still runs after {timeout} s")
        except KeyboardInterrupt:
            self.stop()
            raise
        if self.exit_code != 0:
            raise JobFailed(self._report)
        return self._report

    def status(self) -> dict[str, Any]:
        """What `dlaunchctl status --json` prints: the job's `state`, and its `ranks`."""
        answer = self._control("status", "--json")
        return {**self._last_state(), "ranks": []} if answer is None else dict(json.loads(answer))

    def stacks(self) -> dict[str, Any]:
        """What `dlaunchctl stacks --json` prints: `groups`, each with its `ranks` and their `frames`."""
        answer = self._control("stacks", "--json")
        return {**self._last_state(), "groups": []} if answer is None else dict(json.loads(answer))

    def history(self) -> dict[str, Any]:
        """What `dlaunchctl history --json` prints: the attempts in `history`, `stragglers` and `goodput`."""
        answer = self._control("history", "--json")
        if answer is None:
            return {**self._last_state(), **{name: self._report[name] for name in no_history()}}
        return dict(json.loads(answer))

    def stop(self, *, kill: bool = False) -> None:
        """Stops the job on every node, and waits until it has ended. `kill`, or Ctrl-C, skips the grace period."""
        try:
            if kill:
                self._control("stop", "--kill")
            elif self._process.exception() is None:
                self._process.result().terminate()
            self._ended.wait()
        except KeyboardInterrupt:
            if not kill:
                self.stop(kill=True)
            raise

    def _supervise(self, argv: Sequence[str], options: Mapping[str, Any], variables: Mapping[str, str]) -> None:
        running_jobs.add(self)
        try:
            with open_report(options.get("report")) as report:
                output, errors = OutputCopy(sys.stdout), OutputCopy(sys.stderr)
                process = spawn(argv, options, variables, report)
                self._process.set_result(process)
                copy_output({process.stdout: output, process.stderr: errors})
                self._report = read_report(report, process.wait(), errors.tail)
        except Exception as error:
            self._process.set_exception(error)
        finally:
            running_jobs.discard(self)
            self._ended.set()

    def _last_state(self) -> dict[str, Any]:
        state = "succeeded" if self.exit_code == 0 else "failed"
        return {"state": state, **{name: self._report[name] for name in ("job_id", "exit_code", "reason")}}

    def _control(self, *words: str) -> str | None:
        """The output of a command of dlaunchctl, or None if the job has ended."""
        pause = 0.01
        while not self._ended.is_set():
            # Until the job is listed, its pid could be taken for the start of another's id.
            is_listed = any(job["pid"] == self.pid for job in json.loads(dlaunchctl("jobs", "--json") or "")["jobs"])
            if is_listed and (answer := dlaunchctl(*words, str(self.pid))) is not None:
                return answer
            # It has not opened its socket yet, which no event tells, or it is about to exit.
            self._ended.wait(pause)
            pause = min(pause * 2, 1)
        return None


def start(argv: Sequence[object], /, **options: Any) -> Job:
    """Starts a job and returns at once. `argv` is the program and its arguments.

    Options are dlaunch's long flags, with _ for -, as in `start(["train.py"], hosts=["a", "b"], nproc_per_node=8)`.
    """
    if isinstance(argv, (str, bytes, os.PathLike)):
        words = os.fsdecode(argv).split()
        raise TypeError(f"dlaunch.start takes a list of the program and its arguments, as in {words}")
    if callable(argv):
        raise TypeError("dlaunch.start takes a program and its arguments; dlaunch.run calls a function")
    return Job([str(word) if isinstance(word, bool) else as_word(word) for word in argv], options, {})


@atexit.register
def stop_running_jobs() -> None:
    for job in running_jobs.copy():
        job.stop()


# A fork has neither the jobs' threads nor the right to stop them.
os.register_at_fork(after_in_child=running_jobs.clear)
