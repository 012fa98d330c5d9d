"""Lets dlaunch's agent look into a Python process. docs/watching.md says what it does, and why so.

dlaunch carries this folder inside its executable. Every Python of a job loads this file, so it imports only modules
that are built in, and it must run on Python 3.8.

The agent and the process share a file that has no name any more, which the agent finds in /proc. The agent writes
"ask ID DETAIL PATIENCE_MS ARRIVALS" there, and sends QUESTION_SIGNAL to the hook's thread. That adds the main thread's
stack, a line "trace JSON" if the process has process groups, and "end ID". A process without the thread, or whose GIL
is held, gets STACK_SIGNAL instead, and faulthandler writes the stack.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import gc
import os
import sys

# By name and now, since gevent and debuggers later put functions of their own in that module.
from _thread import _count, allocate_lock, get_ident, get_native_id, start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# agent/watch/hooked_process.cpp has the same numbers and names.
STACK_SIGNAL = 60
QUESTION_SIGNAL = 61
FILE_NAME = "dlaunch-answers"
THREAD_NAME = b"dlaunch-watch"
WORKER_THREAD_NAME = b"dlaunch-worker"

FOLDER = os.path.dirname(__file__)
MOST_FRAMES = 500


def format_stack(places: "list[tuple[Any, int | None]]") -> str:
    """Code objects with their lines, the innermost first, as faulthandler would write them."""
    lines = [f'  File "{code.co_filename}", line {line} in {code.co_name}' for code, line in places[:MOST_FRAMES]]
    return "".join(line.replace("\n", " ") + "\n" for line in ["Stack (most recent call first):", *lines])


def has_process_groups() -> bool:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    # A module that is still being imported lacks its last names.
    return c10d is not None and hasattr(c10d, "new_group") and bool(c10d.is_initialized())


def fatal_backend_error() -> "BaseException | None":
    """The error of Gloo's or NCCL's that the program has not handled, if it is ending with one."""
    error = getattr(sys, "last_value", None)
    names_backend = isinstance(error, RuntimeError) and any(word in str(error).lower() for word in ("gloo", "nccl"))
    return error if names_backend else None


class MpiExit:
    """On the way out of a rank that has failed, mpi4py would wait in MPI_Finalize for ranks that wait for this one."""

    def __init__(self) -> None:
        # Of the last sys.exit: its code, the outermost frame, and that frame's instruction then.
        self.last_exit: tuple[int, FrameType, int] | None = None
        # Python tells no exit handler its code.
        sys.exit = self.exit  # type: ignore[assignment]

    def exit(self, status: "Any" = None, /) -> None:
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        self.last_exit = (status if isinstance(status, int) else int(status is not None), frame, frame.f_lasti)
        raise SystemExit(status)

    def find_code(self) -> int:
        # pytest and debuggers set that too, for exceptions that have not come so far.
        error = getattr(sys, "last_traceback", None)
        if error is not None and error.tb_frame.f_back is None and not hasattr(sys, "ps1"):
            return 1
        if self.last_exit is None:
            return 0
        code, frame, instruction = self.last_exit
        # If the program has caught it, that frame has gone on.
        return code if frame.f_lasti == instruction else 0

    def abort_if_failed(self) -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        code = self.find_code()
        if code and mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size() > 1:
            mpi._set_abort_status(code)  # As `python -m mpi4py` does.


class Hook:
    def __init__(self) -> None:
        self.uses_torch = False
        self.mpi_exit: MpiExit | None = None
        self.postponed = False
        # A fork of a process that has process groups, such as a data loader's worker. The groups are not its own.
        self.is_worker = False
        self.file = -1
        self.begin_process()

    def begin_process(self) -> None:
        self.main_thread = get_ident()
        self.has_thread = False
        self.recorder: Any = None
        self.last_question = b""
        # Held while the thread is inside PyTorch.
        self.busy = allocate_lock()
        path = f"{FOLDER}/{FILE_NAME}-{os.urandom(6).hex()}"
        self.file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        os.unlink(path)
        faulthandler.register(STACK_SIGNAL, self.file, all_threads=False)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """As a finder in sys.meta_path it finds nothing, and only learns that PyTorch or mpi4py is coming."""
        if name == "mpi4py" and self.mpi_exit is None:
            self.mpi_exit = MpiExit()
        if name != "torch" or self.uses_torch:
            return
        self.uses_torch = True
        # Up to 2.10 the Flight Recorder is off unless it is given a size. This is the size of later versions.
        if "TORCH_NCCL_TRACE_BUFFER_SIZE" not in os.environ:
            os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "2000")
        self.start_thread()

    def postpone(self) -> None:
        """For the template of --preload, which must have no thread. Its ranks call `resume`."""
        self.postponed = True

    def resume(self) -> None:
        self.postponed = False
        self.start_thread()

    def start_thread(self) -> None:
        if not self.uses_torch or self.postponed or self.has_thread or self.file < 0:
            return
        # The thread inherits this mask, and so takes none of the program's signals.
        mask = _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals() - {STACK_SIGNAL})
        try:
            start_new_thread(self.serve, ())
            self.has_thread = True
        except Exception:
            pass  # At the limit on threads.
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def before_fork(self) -> None:
        """Python warns of a fork beside other threads. It must not begin to for the hook's."""
        warnings, re = sys.modules.get("warnings"), sys.modules.get("re")
        if not self.has_thread or sys.version_info < (3, 12) or warnings is None or re is None:
            return
        # Not through filterwarnings, after which every warning that was shown once would be shown again.
        entry = ("ignore", re.compile(r"This process \(pid=\d+\) is multi-threaded"), DeprecationWarning, None, 0)
        others = [each for each in warnings.filters if each != entry]
        warnings.filters[:] = [entry, *others] if _count() <= 1 else others

    def after_fork(self) -> None:
        inherited, self.file = self.file, -1
        try:
            self.has_thread = False
            self.busy = allocate_lock()
            self.is_worker |= self.recorder is not None or has_process_groups()
            faulthandler.unregister(STACK_SIGNAL)
            # The program may have closed it, and used the number for a file of its own.
            if FILE_NAME in os.readlink(f"/proc/self/fd/{inherited}"):
                os.close(inherited)
            forker = sys._getframe(1).f_globals.get("__name__", "")
            if forker == "subprocess":
                return  # It is about to run another program.
            # Any other child may need to be one thread, as for unshare, or end when its only thread returns.
            may_be_rank = not self.is_worker and get_ident() == self.main_thread
            self.begin_process()
            if may_be_rank or forker.startswith("multiprocess"):
                self.start_thread()
        except Exception:
            pass  # The child runs unwatched.

    def at_exit(self) -> None:
        try:
            # A thread that Python's end catches inside PyTorch would abort the process.
            if self.busy.acquire(timeout=10) and self.has_thread and not self.is_worker:
                self.leave_last_trace()
            if self.mpi_exit:
                self.mpi_exit.abort_if_failed()
        except Exception:
            pass

    def leave_last_trace(self) -> None:
        """A rank that dies of a collective says which one, since the others may have to be compared with it."""
        if error := fatal_backend_error():
            with open(os.environ["DLAUNCH_HEARTBEAT_FILE"] + "_trace", "wb") as file:
                file.write(self.last_trace(error))

    def last_trace(self, error: BaseException) -> bytes:
        places, trace = self.load_recorder().last_trace(error)
        return os.fsencode(f"{format_stack(places)}trace {trace}\n")

    def load_recorder(self) -> "Any":
        if self.recorder is None:
            # Not by import, which would wait for the locks of a main thread that is stuck in one.
            path = f"{FOLDER}/_dlaunch_recorder.py"
            module: dict[str, Any] = {"__name__": "_dlaunch_recorder"}
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), module)
            self.recorder = module["Recorder"](self.main_thread)
        return self.recorder

    def main_frame(self) -> "FrameType | None":
        # Before 3.11.9, a garbage collection inside this call can deadlock.
        pause_collector = (3, 11) <= sys.version_info < (3, 11, 9) and gc.isenabled()
        if pause_collector:
            gc.disable()
        try:
            return sys._current_frames().get(self.main_thread)
        finally:
            if pause_collector:
                gc.enable()

    def serve(self) -> None:
        try:
            faulthandler.register(STACK_SIGNAL, self.file, all_threads=True)
            with open(f"/proc/self/task/{get_native_id()}/comm", "wb") as name:
                name.write(WORKER_THREAD_NAME if self.is_worker else THREAD_NAME)
            pause = 0.0
            while True:
                asked = _signal.sigtimedwait([QUESTION_SIGNAL], pause) is not None
                with self.busy:
                    pause = self.sample()
                    if asked:
                        self.answer()
        except BaseException:
            pass  # The process goes on unwatched.

    def sample(self) -> float:
        """Returns the seconds until the next."""
        if self.is_worker:
            return 24 * 3600
        try:
            if self.recorder is None and not has_process_groups():
                return 0.5
            return float(self.load_recorder().sample(self.main_instruction()))
        except Exception:
            return 5  # A PyTorch that differs from those we know still gives stacks.

    def answer(self) -> None:
        try:
            ask, number, detail, patience, arrivals = os.pread(self.file, 100, 0).partition(b"\n")[0].split()
            if ask != b"ask" or number == self.last_question:
                return
            self.last_question = number
            os.write(self.file, os.fsencode(format_stack(self.main_places() if detail != b"progress" else [])))
            try:
                if detail == b"collectives" and not self.is_worker and (error := fatal_backend_error()):
                    os.write(self.file, self.last_trace(error))
                elif self.recorder is not None and detail != b"stack":
                    trace = self.recorder.trace(detail == b"collectives", int(patience) / 1000, int(arrivals))
                    os.write(self.file, f"trace {trace}\n".encode())
            finally:
                os.write(self.file, b"end %s\n" % number)
        except Exception:
            pass  # The agent takes it for a process that does not answer.

    def main_instruction(self) -> "tuple[Any, int] | None":
        """Not the frame itself, which would keep the function's tensors alive."""
        frame = self.main_frame()
        return (frame.f_code, frame.f_lasti) if frame else None

    def main_places(self) -> "list[tuple[Any, int | None]]":
        places = []
        frame = self.main_frame()
        while frame is not None:
            places.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        return places


hook: "Hook | None" = None


def install() -> None:
    global hook
    if hook is None:
        hook = Hook()
        sys.meta_path.insert(0, hook)
        os.register_at_fork(before=hook.before_fork, after_in_child=hook.after_fork)
        atexit.register(hook.at_exit)
