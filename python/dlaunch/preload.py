"""The template of --preload: imports modules once, then forks ranks on the agent's orders.

dlaunch carries this file inside its executable, and it must run on Python 3.8.

    python -u preload.py MODULES (SCRIPT | -m MODULE | -c CODE) [ARGS...]

All three standard streams start as one socket to the agent. The template answers in lines that begin with "dlaunch":
"ready" and each NAME=MODULE that was read, "declined" and why, "note" and a line for the user, or "forked" and the
pids. An order is a 32-bit length and NUL-separated fields, with a rank's three streams, its gate and perhaps its socket
for PMI-1 attached; an empty one forks those so far.
"""

from __future__ import annotations

import _socket
import atexit
import builtins
import contextlib
import gc
import importlib
import importlib.machinery
import io
import os
import runpy
import signal
import struct
import sys
import time
import types
import warnings

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator, NoReturn

PR_SET_PDEATHSIG = 1
PR_SET_PTRACER = 0x59616D61
CUDA_ERROR_NOT_INITIALIZED = 3
# What stands before a program that is not a file.
SWITCHES = ("-m", "-c")
# What sitecustomize has installed, unless --watch is off.
HOOK = getattr(sys.modules.get("_dlaunch_hook"), "hook", None)
# A scheduler may send these to every process of the job, and they are meant for the ranks.
RANK_SIGNALS = {signal.Signals["SIG" + name] for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU")}
# Those that `auto` lets no import read, unless the template has them. The agent checks all others.
RANK_VARIABLES = {
    *("RANK", "LOCAL_RANK", "ROLE_RANK", "MASTER_ADDR", "MASTER_PORT", "PMI_RANK", "PMI_SIZE", "PMIX_RANK"),
    *("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE", "DLAUNCH_ATTEMPT", "DLAUNCH_LOCAL_RANK"),
}
# Among the modules: the program's own imports; and in a second try, those that the first has found shareable.
AUTO = "auto"
CHOSEN = "auto:chosen"


class Declined(Exception):
    """A forked rank would not be like a started one."""


class Order:
    def __init__(self, body: bytes, descriptors: list[int]) -> None:
        inspector, cpus, count, *rest = map(os.fsdecode, body.split(b"\0"))
        self.inspector = int(inspector)
        self.cpus = [int(cpu) for cpu in cpus.split()]
        self.words = rest[: int(count)]
        # NAME=VALUE, or a NAME to unset.
        self.changes = rest[int(count) :]
        self.descriptors = descriptors


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def set_arguments(words: list[str]) -> None:
    sys.argv[:] = [words[0], *words[2:]] if words[0] in SWITCHES else words
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[2:] = words


def pose_as_program(words: list[str]) -> None:
    """Sets what the interpreter would have for the program, since imports can see all of it."""
    set_arguments(words)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = {"-m": os.getcwd(), "-c": ""}.get(words[0], os.path.dirname(os.path.realpath(words[0])))
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if words[0] not in SWITCHES:
        path = os.path.join(os.getcwd(), words[0]) if sys.version_info >= (3, 9) else words[0]
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    sys.modules["__main__"] = main


@contextlib.contextmanager
def noting_reads(readers: dict[str, str], on_read: Callable[[str], None] | None = None) -> Iterator[None]:
    """Notes who asks for a variable by name, or for the arguments. Copying the whole environment does not count."""

    def note(name: str) -> None:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") in (
            "os",
            "collections.abc",
            "_collections_abc",
            "argparse",
        ):
            frame = frame.f_back
        readers.setdefault(name, str(frame.f_globals.get("__name__")))
        if on_read:
            on_read(name)

    class Arguments(list):  # type: ignore[type-arg]
        def __getitem__(self, index: Any) -> Any:
            if index != 0:
                note("sys.argv")
            return super().__getitem__(index)

        def __iter__(self) -> Iterator[str]:
            note("sys.argv")
            return super().__iter__()

    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__
    listed: dict[int, object] = {}

    def noting_get(environment: object, name: str) -> object:
        if id(name) not in listed and isinstance(name, (str, bytes)):
            note(os.fsdecode(name))
        return get(environment, name)

    def noting_iterate(environment: object) -> Iterator[str]:
        for name in iterate(environment):
            listed[id(name)] = name
            yield name

    kind.__getitem__, kind.__iter__ = noting_get, noting_iterate
    sys.argv = Arguments(sys.argv)
    try:
        yield
    finally:
        sys.argv = list.copy(sys.argv)
        kind.__getitem__, kind.__iter__ = get, iterate


def ask_module(module: str, function: str) -> bool:
    """False if it has not been imported, or not as far as that function."""
    return bool(getattr(sys.modules.get(module), function, bool)())


def cuda_is_initialised() -> bool:
    if ask_module("torch.cuda", "is_initialized"):
        return True
    try:
        # torch.cuda.is_available() is enough to spoil a fork, and only the driver knows of that.
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_ERROR_NOT_INITIALIZED)
    except (OSError, AttributeError):
        return False


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About threads, which have been checked.
        return os.fork()


def list_threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def has_lasting_thread(known: set[str]) -> bool:
    """Whether a thread beside the known ones is still there after a fork."""
    # OpenBLAS and others end their pools when they see a fork, and start them again on demand.
    child = fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    # A thread that has been joined can stay listed for a moment.
    for _ in range(20):
        if list_threads() <= known:
            return False
        time.sleep(0.005)
    return True


def mpi_is_initialised() -> bool:
    return ask_module("mpi4py.MPI", "Is_initialized")


def check_can_fork() -> None:
    if cuda_is_initialised():
        raise Declined("the imports initialised CUDA, which does not survive a fork")
    if mpi_is_initialised():
        raise Declined("the imports called MPI_Init, which each rank must do for itself")
    if has_lasting_thread({str(os.getpid())}):
        raise Declined("the imports left a second thread running, which a forked rank would lack")


class FaultFinder:
    """Tells of each thing that spoils a fork once, when it is new."""

    def __init__(self) -> None:
        self.threads = list_threads()
        self.checks = {"initialises CUDA": cuda_is_initialised, "calls MPI_Init": mpi_is_initialised}

    def __call__(self) -> str:
        faults = [fault for fault, check in self.checks.items() if check()]
        self.checks = {fault: check for fault, check in self.checks.items() if fault not in faults}
        if not list_threads() <= self.threads and has_lasting_thread(self.threads):
            faults.append("starts a thread")
            self.threads = list_threads()
        return faults[0] if faults else ""


class NotAllShareable(Exception):
    """Its arguments are a line for the user, and the modules that can be shared."""


def import_programs_own(words: list[str], readers: dict[str, str]) -> None:
    auto = runpy.run_path(os.path.join(os.path.dirname(__file__), "preload_auto.py"))
    imports = auto["find_imports"](words)
    trial = auto["ImportTrial"](FaultFinder())
    known = set(os.environ)

    def on_read(name: str) -> None:
        if name in RANK_VARIABLES and name not in known:
            trial.blame_running_module(f"reads {name}")

    with noting_reads(readers, on_read):
        trial.run(imports)
    if trial.faults:
        module, fault = next(iter(trial.faults.items()))
        others = f"; {len(trial.faults)} modules are like that" if len(trial.faults) > 1 else ""
        raise NotAllShareable(f"leaves to each rank what needs {module}, which {fault}{others}", trial.shareable())


def import_all(modules: list[str], words: list[str]) -> dict[str, str]:
    readers: dict[str, str] = {}
    for module in modules:
        if module == AUTO:
            import_programs_own(words, readers)
            continue
        with noting_reads(readers):
            try:
                for name in read_file(f"{__file__}.chosen").decode().split() if module == CHOSEN else [module]:
                    importlib.import_module(name)
            except BaseException as error:
                raise Declined(f"importing {name} failed: {type(error).__name__}: {error}") from error
    check_can_fork()
    return readers


def start_again(agent: _socket.socket, modules: list[str], command: list[str], environment: dict[str, str]) -> NoReturn:
    """No import can be undone, so a new Python takes this one's place."""
    for stream in range(3):
        os.dup2(agent.fileno(), stream)
    again = ",".join(CHOSEN if module == AUTO else module for module in modules)
    os.execve(sys.executable, [sys.executable, "-u", __file__, again, *command], environment)


def tell(agent: _socket.socket, word: str, text: str) -> None:
    agent.sendall(f"dlaunch {word} {text.splitlines()[0]}\n".encode(errors="replace"))


def receive(agent: _socket.socket, size: int, descriptors: list[int]) -> bytes:
    data = b""
    while len(data) < size:
        chunk, attachments, _, _ = agent.recvmsg(size - len(data), _socket.CMSG_SPACE(20))
        if not chunk:
            os._exit(0)
        data += chunk
        for _, _, attached in attachments:
            descriptors += struct.unpack(f"{len(attached) // 4}i", attached)
    return data


def receive_orders(agent: _socket.socket) -> list[Order]:
    orders: list[Order] = []
    while True:
        descriptors: list[int] = []
        (size,) = struct.unpack("<I", receive(agent, 4, descriptors))
        if size == 0:
            return orders
        orders.append(Order(receive(agent, size, descriptors), descriptors))


def fork_ranks(orders: list[Order], agent: _socket.socket) -> Order | None:
    """Returns its order in each rank. They are forked by a go-between, whose exit hands them to the keeper."""
    read_end, write_end = os.pipe()
    go_between = fork()
    if go_between == 0:
        try:
            os.close(read_end)
            agent.close()
            for index, order in enumerate(orders):
                pid = fork()
                if pid == 0:
                    close_all([write_end], *(later.descriptors for later in orders[index + 1 :]))
                    return order
                os.setpgid(pid, pid)
                os.write(write_end, b" %d" % pid)
                close_all(order.descriptors)
        except OSError:
            pass  # The agent sees too few pids.
        os._exit(0)

    close_all([write_end], *(order.descriptors for order in orders))
    with open(read_end, "rb") as pids:
        answer = pids.read()
    os.waitpid(go_between, 0)
    agent.sendall(b"dlaunch forked%s\n" % answer)
    return None


def close_all(*lists: list[int]) -> None:
    for descriptors in lists:
        for descriptor in descriptors:
            os.close(descriptor)


def become_rank(order: Order, set_by_imports: set[str], import_output: list[bytes]) -> None:
    *streams, gate = order.descriptors[:4]
    # The keeper opens the gate once it knows this process for a rank.
    if not os.read(gate, 1):
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    close_all(streams, [gate])
    if ctypes is not None:
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
        libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(order.inspector), 0, 0, 0)
    if order.cpus:
        os.sched_setaffinity(0, order.cpus)

    for change in order.changes:
        name, is_set, value = change.partition("=")
        if name in set_by_imports:
            continue
        if is_set:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
    for pmi_socket in order.descriptors[4:]:
        os.environ["PMI_FD"] = str(pmi_socket)
    # Without this, nothing that a module holds would be finalised, and files left open would lose their ends.
    atexit.register(gc.unfreeze)

    # The old one remembers that it could seek.
    raw = open(0, "rb", closefd=False)  # noqa: SIM115
    raw.raw.name = "<stdin>"  # type: ignore[attr-defined]
    stdin = io.TextIOWrapper(raw, sys.stdin.encoding, sys.stdin.errors, "\n", write_through=True)
    sys.stdin = sys.__stdin__ = stdin  # type: ignore[misc]
    for number, text in enumerate(import_output, 1):
        with open(number, "wb", closefd=False) as file:
            file.write(text)

    # Python's own `random` sees to this by itself.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if hasattr(sys.modules.get("torch"), "default_generator"):
        sys.modules["torch"].default_generator.seed()


def run_program(words: list[str], script: str) -> None:
    main = vars(sys.modules["__main__"])
    try:
        if words[0] == "-m":
            runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
        elif words[0] == "-c":
            exec(compile(words[1], "<string>", "exec", dont_inherit=True), main)
        else:
            exec(compile(read_file(script), main["__file__"], "exec", dont_inherit=True), main)
    except SystemExit:
        raise
    except BaseException as error:
        # Shown without this file's frames, and raised again so that the interpreter ends as it would have.
        traceback = error.__traceback__.tb_next if error.__traceback__ else None
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.excepthook = lambda *_: None
        raise


def capture_output() -> list[int]:
    """What the imports print is kept, for each rank to print as it would have. The files may be removed meanwhile."""
    paths = [os.devnull, f"{__file__}.1", f"{__file__}.2"]
    descriptors = [os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600) for path in paths]
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    os.close(descriptors[0])
    return descriptors[1:]


def serve() -> tuple[list[str], str]:
    """Returns, with the program's words and its file, only in a rank."""
    modules, *words = sys.argv[1:]
    agent = _socket.socket(fileno=os.dup(0))
    output_files = capture_output()
    if HOOK:
        HOOK.postpone()
    pose_as_program(words)
    before = dict(os.environ)
    directory = os.getcwd()  # An import may change it.
    script = os.path.abspath(words[0])
    try:
        if words[0] not in SWITCHES and b"\0" in read_file(script):
            raise Declined("the program is an archive or compiled, and not Python source")
        readers = import_all(modules.split(","), words)
    except NotAllShareable as outcome:
        reason, chosen = outcome.args
        tell(agent, "note", reason)
        with open(f"{__file__}.chosen", "w") as file:
            file.write(" ".join(chosen))
        os.chdir(directory)
        start_again(agent, modules.split(","), words, before)
    except Declined as why:
        tell(agent, "declined", str(why))
        os._exit(0)
    set_by_imports = {name for name, value in os.environ.items() if before.get(name) != value}
    import_output = [os.pread(file, os.fstat(file).st_size, 0) for file in output_files]
    close_all(output_files)

    # Otherwise each rank's first collection would touch, and so copy, every page of the imports.
    gc.freeze()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, RANK_SIGNALS)
    reads = (f"{name}={reader}" for name, reader in readers.items())
    agent.sendall(os.fsencode(" ".join(["dlaunch ready", *(read for read in reads if read.split() == [read])]) + "\n"))
    order = None
    while order is None:
        order = fork_ranks(receive_orders(agent), agent)
    become_rank(order, set_by_imports, import_output)
    if HOOK:
        HOOK.resume()
    if order.words != words:
        set_arguments(order.words)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return order.words, script


if __name__ == "__main__":
    this_module = sys.modules["__main__"]  # Keeps it alive once the program's has taken its place.
    run_program(*serve())
