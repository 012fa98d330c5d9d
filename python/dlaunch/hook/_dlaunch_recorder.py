"""Follows one process's collectives in PyTorch's Flight Recorder, for the thread of _dlaunch_hook.py.

It is loaded once the process has process groups. PyTorch has by then imported all that this file imports.
agent/watch/hook_answer.cpp reads the JSON that it makes.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import dis
import functools
import json
import math
import os
import pickle
import re
import sys
import time
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Callable

SAMPLE_SECONDS = 0.25
# A rank that began its last collective less long ago is at work, and not waiting.
SETTLE_SECONDS = 1
MOST_GROUPS = 64
MOST_COLLECTIVES = 48
MOST_SEQUENCES_WITH_ARRIVALS = 8
MOST_STACKS = 200
# The C functions in which a thread waits for other ranks. Up to 2.14, Gloo records no send or receive.
WAITING_CALLS = {"wait", "monitored_barrier", "_broadcast_coalesced", "_verify_params_across_processes"}
CU_STREAM_CAPTURE_MODE_RELAXED = 2

Entry = collections.namedtuple(
    "Entry", "group backend number operation sizes types finished p2p created completed id group_id"
)


def as_entry(record: dict[str, Any]) -> object:
    """For json.loads. Dropping each record as it is read keeps a full ring from setting off the garbage collector."""
    if "profiling_name" not in record:
        return record
    backend, _, operation = record["profiling_name"].partition(":")
    return Entry(
        record["process_group"][0],
        backend,
        record["collective_seq_id"],
        operation,
        tuple(map(tuple, record["input_sizes"])),
        record["input_dtypes"][0] if record["input_dtypes"] else "",
        # Up to 2.14, the state of Gloo's entries stays "scheduled".
        record["retired"] or record["state"] == "completed",
        record["is_p2p"],
        record["time_created_ns"],
        record.get("time_discovered_completed_ns") or 0,
        record["record_id"],
        record["pg_id"],
    )


def elements(sizes: tuple[tuple[int, ...], ...]) -> int:
    return sum(map(math.prod, sizes))


@functools.lru_cache(maxsize=4096)
def names_called(code: CodeType, offset: int) -> frozenset[str]:
    """The methods that the statement at this instruction has looked up so far. A C function has no frame to tell."""
    names: set[str] = set()
    if "/torch/futures/" in code.co_filename:
        return frozenset()  # Its wait is for any work.
    for instruction in dis.get_instructions(code):
        if instruction.offset >= offset:
            break
        if instruction.opname.startswith(("POP_", "STORE_", "RETURN_", "JUMP_")):
            names.clear()
        elif instruction.opname in ("LOAD_METHOD", "LOAD_ATTR"):
            is_method = instruction.opname == "LOAD_METHOD" or "NULL" in instruction.argrepr
            # In time.sleep(options.wait), it is a number.
            if is_method or instruction.argval != "wait":
                names.add(instruction.argval)
    return frozenset(names)


def by_sequence(entries: list[Entry]) -> dict[tuple[str, str], list[Entry]]:
    """The collectives of each group and backend, which have numbers of their own."""
    sequences: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        if entry.p2p:
            continue
        sequence = sequences.setdefault((entry.group, entry.backend), [])
        if sequence and entry.number < sequence[-1].number:
            sequence.clear()  # A new group has taken the name.
        if not sequence or entry.number > sequence[-1].number:
            sequence.append(entry)
    return sequences


def without_later_parts(entries: list[Entry]) -> list[Entry]:
    """Up to 2.14, NCCL has an entry for each part of a coalesced collective and one for the whole, under one number."""
    last_numbers: dict[tuple[str, str], int] = {}
    kept = []
    for entry in entries:
        sequence = (entry.group, entry.backend)
        if entry.p2p or entry.backend != "nccl" or last_numbers.get(sequence) != entry.number:
            kept.append(entry)
        if not entry.p2p:
            last_numbers[sequence] = entry.number
    return kept


def find_steps(sequence: list[Entry]) -> tuple[int, list[Entry]]:
    """The size of the largest collective that recurs, and the one collective of each step of training.

    That is the rarest of the large ones: those of a layer recur more often, and a checkpoint's barrier is small.
    """
    for signature in (lambda entry: (entry.operation, entry.sizes), lambda entry: entry.operation):
        alike = collections.defaultdict(list)
        for entry in sequence:
            alike[signature(entry)].append(entry)
        recurring = [(elements(same[0].sizes), same) for same in alike.values() if len(same) >= 3]
        # What only the start-up did, such as broadcasting the weights, is not part of a step.
        recurring = [(size, same) for size, same in recurring if is_current(same, sequence[-1])]
        if recurring:
            largest = max(size for size, _ in recurring)
            return largest, min((same for size, same in recurring if size * 100 >= largest), key=len)
    return 0, []


def is_current(same: list[Entry], newest: Entry) -> bool:
    return bool(newest.number - same[-1].number <= 2 * (same[-1].number - same[-3].number))


def period(steps: list[Entry]) -> float:
    return float(steps[-1].created - steps[0].created) / (len(steps) - 1)


def arrival_ms(entry: Entry, before: Entry) -> int:
    # A GPU's queue is filled ahead of time, and nothing in it starts before its predecessor has ended.
    return int(entry.created if entry.backend == "gloo" else max(entry.created, before.completed)) // 1_000_000


class Recorder:
    def __init__(self, main_thread: int) -> None:
        self.c10d: Any = sys.modules["torch.distributed.distributed_c10d"]
        self.native: Any = sys.modules["torch"]._C._distributed_c10d
        self.main_clock = time.pthread_getcpuclockid(main_thread)
        self.rank = int(os.environ.get("RANK", 0))
        self.groups: dict[str, weakref.ref[Any]] = {}
        # By the wall clock: when the groups were last seen, and by name, the same of a group that has been replaced.
        self.groups_seen_at = 0
        self.replaced: dict[str, int] = {}
        # By group: the global rank of each member. It outlasts destroy_process_group.
        self.members: dict[str, list[int]] = {}
        self.descriptions: dict[str, str] = {}
        self.backends = {"gloo"}
        # Whether to read the ring of ProcessGroupNCCL, which is NCCL's backend up to 2.14.
        self.reads_cuda_events = False
        self.has_cuda_context = False
        self.status: list[bytes] = []
        # Seconds since the recorder last changed, and since the main thread last went into or out of a wait.
        self.recorder_quiet = self.thread_quiet = 0.0
        self.sampled_at = time.monotonic()
        # The main thread's processor time, while it waits.
        self.blocked_at: int | None = None
        self.was_blocked: collections.deque[bool] = collections.deque(maxlen=4096)
        # As last read, until the recorder changes.
        self.unfinished: list[Entry] | None = None

    def dumps(self, suffix: str) -> list[Callable[..., bytes]]:
        """The functions that read each ring: as JSON, or as a pickle with stacks."""
        found: list[Callable[..., bytes]] = []
        if dump := getattr(self.native, "_dump_fr_trace" + suffix, None):
            if "backend:" in dump.__doc__:
                found += (functools.partial(dump, backend=name) for name in sorted(self.backends))
            else:
                found.append(dump)
        if self.reads_cuda_events and (dump := getattr(self.native, "_dump_nccl_trace" + suffix, None)):
            found.append(dump)
        return found

    def follow_groups(self) -> None:
        world = getattr(self.c10d, "_world", None)
        names = dict(world.pg_names if world else self.c10d._pg_names)
        if not names:
            return
        current = {name: group for group, name in names.items()}
        gone = [name for name, group in self.groups.items() if name not in current or group() is not current[name]]
        self.replaced.update(dict.fromkeys(gone, self.groups_seen_at))
        self.groups_seen_at = time.time_ns()
        if not gone and len(current) == len(self.groups):
            return
        ranks = world.pg_group_ranks if world else self.c10d._pg_group_ranks
        self.rank = self.c10d.get_rank()
        self.members = {name: sorted(ranks[group], key=ranks[group].get) for group, name in names.items()}
        self.descriptions = {name: getattr(group, "group_desc", "") for group, name in names.items()}
        for config in list(getattr(world, "pg_backend_config", {}).values()):
            self.backends.update(part.rpartition(":")[2] for part in config.split(","))
        if "nccl" in self.backends:
            self.backends.add("nccl2")  # What stands behind "nccl" since 2.15.
        if self.backends & {"nccl", "nccl-legacy"}:
            self.reads_cuda_events = hasattr(self.native, "_dump_fr_trace_json") and are_cuda_events_kept()
        self.groups = {name: weakref.ref(group) for name, group in current.items()}

    def sample(self, main_instruction: tuple[CodeType, int] | None) -> float:
        """Notes whether anything has moved. Returns the seconds until the next sample."""
        began = time.thread_time()
        now = time.monotonic()
        # A longer gap was a suspension, which is no wait.
        passed, self.sampled_at = min(now - self.sampled_at, 2), now
        with contextlib.suppress(KeyError, ValueError, RuntimeError):  # While a group is being made or destroyed.
            self.follow_groups()

        status = [dump(includeCollectives=False) for dump in self.dumps("_json")]
        self.recorder_quiet += passed
        if status != self.status:
            self.status, self.recorder_quiet, self.unfinished = status, 0, None

        calls = names_called(*main_instruction) if main_instruction else frozenset()
        is_recorded = any(b"last_enqueued" in text for text in status)
        is_blocked = bool(calls & WAITING_CALLS) or ("run_backward" in calls and not is_recorded)
        blocked_at = time.clock_gettime_ns(self.main_clock) if is_blocked else None
        self.thread_quiet = self.thread_quiet + passed if blocked_at == self.blocked_at else 0
        self.blocked_at = blocked_at
        self.was_blocked.append(is_blocked)

        # Uneven pauses do not fall into step with the program, and long ones keep the cost to a thousandth.
        pause = SAMPLE_SECONDS * (0.5 + time.monotonic_ns() // 1000 % 997 / 997)
        return min(max(pause, 1000 * (time.thread_time() - began)), 1.5)

    def read_entries(self) -> list[Entry]:
        if self.reads_cuda_events and not self.has_cuda_context:
            self.has_cuda_context = prepare_cuda_queries()
        rings = (json.loads(dump(), object_hook=as_entry).get("entries", []) for dump in self.dumps("_json"))
        entries = sorted((entry for ring in rings for entry in ring), key=lambda entry: entry.created)
        # A stream runs in order, so whatever comes before a completed entry has finished too. One that is only retired
        # shows nothing: nccl2 retires a batch of messages as it is issued.
        finished_later = set()
        for index, entry in reversed(list(enumerate(entries))):
            if entry.backend != "gloo" and entry.completed:
                finished_later.add(entry.group)
            elif entry.backend != "gloo" and entry.group in finished_later:
                entries[index] = entry._replace(finished=True)
        # After destroy_process_group, names are used again.
        old = {(each.backend, each.group_id) for each in entries if each.created < self.replaced.get(each.group, 0)}
        entries = [entry for entry in entries if (entry.backend, entry.group_id) not in old]
        return without_later_parts([entry for entry in entries if entry.group in self.members or not self.members])

    def trace(self, detailed: bool, patience: float, arrivals: int) -> str:
        """Reads the whole ring only for details or arrivals, or once for each time that it has stood still."""
        began = time.thread_time()
        stands_still = patience > 0 and self.recorder_quiet >= patience
        entries = None
        if detailed or arrivals > 0 or (stands_still and self.unfinished is None):
            entries = self.read_entries()
            self.unfinished = [entry for entry in entries if not entry.finished]

        is_blocked = self.blocked_at is not None
        # A receive may be posted long before it is needed. Only Gloo's show whether it is.
        unfinished = [
            entry for entry in self.unfinished or [] if is_blocked or not entry.p2p or entry.backend != "gloo"
        ]
        quiet = self.recorder_quiet if unfinished else min(self.recorder_quiet, self.thread_quiet)
        waiting = (is_blocked or bool(unfinished)) and quiet >= SETTLE_SECONDS
        trace = {"rank": self.rank, "quiet_ms": int(quiet * 1000), "waiting": waiting}
        if entries is not None and detailed:
            trace.update(self.describe(entries, unfinished if waiting else [], self.read_stacks(entries)))
        if entries is not None and arrivals > 0:
            trace.update(self.describe_arrivals(entries, arrivals))
        trace["cost_ms"] = math.ceil((time.thread_time() - began) * 1000)
        return json.dumps(trace)

    def last_trace(self, error: BaseException) -> tuple[list[tuple[CodeType, int]], str]:
        """The stack and the trace of a process that is ending with an error of its backend."""
        places = []
        traceback = error.__traceback__
        calls: frozenset[str] = frozenset()
        while traceback is not None:
            places.append((traceback.tb_frame.f_code, traceback.tb_lineno))
            calls = names_called(traceback.tb_frame.f_code, traceback.tb_lasti)
            traceback = traceback.tb_next
        places.reverse()
        self.follow_groups()
        entries = self.read_entries()
        unfinished = [entry for entry in entries if not entry.finished]
        # A collective that failed is retired like any other. A wait outside one may be for a message without an entry.
        code = places[0][0]
        in_collective = code.co_filename.endswith("distributed_c10d.py") and code.co_name not in ("send", "recv")
        if not unfinished and (in_collective or "wait" not in calls):
            unfinished = entries[-1:]
        waited = (time.time_ns() - unfinished[0].created) // 1_000_000 if unfinished else 0
        trace = {"rank": self.rank, "waiting": True, "quiet_ms": waited, **self.describe(entries, unfinished, {})}
        return places, json.dumps(trace)

    def read_stacks(self, entries: list[Entry]) -> dict[tuple[str, int], list[dict[str, Any]]]:
        """Where each unfinished entry was begun."""
        # PyTorch gives those of all entries that it has not seen complete, which for a whole ring takes seconds. That
        # is all of Gloo's up to 2.14, and NCCL's batched messages. The caller of a Gloo collective is still there.
        active = sum(not entry.completed for entry in entries)
        if all(entry.finished for entry in entries) or active == len(entries) or active > MOST_STACKS:
            return {}
        rings = (pickle.loads(dump(includeStackTraces=True, onlyActive=True)) for dump in self.dumps(""))
        return {
            (record["profiling_name"].partition(":")[0], record["record_id"]): record.get("frames", [])
            for ring in rings
            for record in ring.get("entries", [])
        }

    def describe(
        self, entries: list[Entry], unfinished: list[Entry], stacks: dict[tuple[str, int], list[dict[str, Any]]]
    ) -> dict[str, Any]:
        """What the rank waits in, the oldest first; then its last collectives in each group, the newest first."""
        sequences = sorted(by_sequence(entries).values(), key=lambda sequence: -sequence[-1].created)
        waits = unfinished[: MOST_COLLECTIVES // 3]
        others = [sequence[-back] for back in range(1, 9) for sequence in sequences if len(sequence) >= back]
        listed = [*waits, *(entry for entry in others if entry not in waits)][:MOST_COLLECTIVES]
        # The groups that are in use come first.
        names = list(dict.fromkeys([*(entry.group for entry in listed), *self.members]))[:MOST_GROUPS]
        return {
            "groups": [
                {"name": name, "description": self.descriptions.get(name, ""), "size": len(self.members.get(name, []))}
                for name in names
            ],
            "collectives": [
                {
                    "group": entry.group,
                    "backend": entry.backend,
                    "number": entry.number,
                    "operation": entry.operation.partition(" ")[0],
                    "tensors": entry.types + "".join(str(list(size)) for size in entry.sizes[:2]),
                    "elements": elements(entry.sizes),
                    "finished": entry not in unfinished,
                    "p2p": entry.p2p,
                    "peer": self.find_peer(entry),
                    "frames": stacks.get((entry.backend, entry.id), [])[:100],
                }
                for entry in listed
            ],
        }

    def find_peer(self, entry: Entry) -> int:
        """The global rank behind "send 0->1" or "recv 0<-1"; else -1."""
        peer = re.search(r"(?:->|<-)(\d+)$", entry.operation)
        members = self.members.get(entry.group, [])
        return members[int(peer[1])] if peer and int(peer[1]) < len(members) else -1

    def describe_arrivals(self, entries: list[Entry], most: int) -> dict[str, Any]:
        """When the rank came to its last collectives, in the groups that it uses in every step."""
        found = [
            (*find_steps(sequence), sequence)
            for (group, _), sequence in by_sequence(entries).items()
            if len(self.members.get(group, [])) > 1
        ]
        found = sorted((each for each in found if each[1]), key=lambda each: -each[0])
        if not found:
            return {}
        step = period(found[0][1])
        found = [each for each in found if period(each[1]) <= 2.5 * step][:MOST_SEQUENCES_WITH_ARRIVALS]
        arrivals = []
        for _, steps, sequence in found:
            last = sequence[-1].number
            pairs = list(zip(sequence, [sequence[0], *sequence]))[-(most // len(found)) :]
            # Only a run of numbers without a gap can be matched with other ranks'.
            pairs = [pair for index, pair in enumerate(pairs) if last - pair[0].number == len(pairs) - 1 - index]
            first = pairs[0][0]
            arrivals.append(
                {
                    "group": first.group,
                    "backend": first.backend,
                    "size": len(self.members[first.group]),
                    "first_number": first.number,
                    "times_ms": [arrival_ms(*pair) for pair in pairs],
                    "step_ends": [entry.number - first.number for entry in steps if entry.number >= first.number],
                }
            )
        samples = list(self.was_blocked)[-max(int(10 * step / 1e9 / SAMPLE_SECONDS), 12) :]
        return {"arrivals": arrivals, "blocked_percent": 100 * sum(samples) // len(samples)}


def are_cuda_events_kept() -> bool:
    """ProcessGroupNCCL's ring only borrows its events, and a dump queries them, up to 2.14 without a lock.

    They outlast that in the cache that 2.8 has by default. With blocking waits, no watchdog ever takes them out of the
    ring.
    """

    def is_set(name: str, default: str = "0") -> bool:
        return os.environ.get(name, default).lower() in ("1", "y", "yes", "t", "true")

    is_blocking = is_set("TORCH_NCCL_BLOCKING_WAIT") or is_set("NCCL_BLOCKING_WAIT")
    return is_set("TORCH_NCCL_CUDA_EVENT_CACHE", "1") and not is_blocking


def prepare_cuda_queries() -> bool:
    """Gives this thread a context that the program has already, and returns whether there was one.

    CUDA's runtime might otherwise make one on GPU 0 for the query of an event. In the default mode, that query would
    also spoil a graph that another thread captures.
    """
    count, flags, is_active, context = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        driver.cuDeviceGetCount(ctypes.byref(count))
        for device in range(count.value):
            driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
            if is_active.value and driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0:
                driver.cuCtxSetCurrent(context)
                driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(CU_STREAM_CAPTURE_MODE_RELAXED)))
                return True
    except (OSError, AttributeError):
        pass  # No CUDA is in use.
    return False
