"""What the hook makes of NCCL's entries in the Flight Recorder.

PyTorch is a stand-in here, whose entries follow the source of ProcessGroupNCCL (up to 2.14) and of FlightRecorderHook.
"""

import json
import pickle
import runpy
import sys
import threading
import types

import pytest

from support.processes import ROOT


class Torch:
    """Rank 10 of a job, in one group that also has ranks 11 and 12."""

    def __init__(self, monkeypatch):
        self.entries = []
        self.calls = []
        self.world = types.SimpleNamespace(
            pg_names={self: "0"}, pg_group_ranks={self: {10: 0, 11: 1, 12: 2}}, pg_backend_config={self: "cuda:nccl"}
        )
        self.native = types.SimpleNamespace(
            _dump_fr_trace_json=lambda **_: b"{}",
            _dump_nccl_trace_json=lambda **_: json.dumps(self.dump("json")).encode(),
            _dump_nccl_trace=lambda **_: pickle.dumps(self.dump("stacks")),
        )
        self.native._dump_fr_trace_json.__doc__ = ""
        c10d = types.SimpleNamespace(_world=self.world, get_rank=lambda: 10)
        torch = types.SimpleNamespace(_C=types.SimpleNamespace(_distributed_c10d=self.native))
        monkeypatch.setitem(sys.modules, "torch", torch)
        monkeypatch.setitem(sys.modules, "torch.distributed.distributed_c10d", c10d)

    def dump(self, kind):
        self.calls.append(kind)
        return {"entries": self.entries}

    def add(self, name, number, completed=False, retired=False):
        self.entries.append(
            {
                "record_id": len(self.entries),
                "pg_id": 0,
                "process_group": ["0", "default_pg"],
                "collective_seq_id": number,
                "is_p2p": " " in name,
                "profiling_name": name,
                "input_sizes": [[16]],
                "input_dtypes": ["Float"],
                "state": "completed" if completed else "scheduled",
                "retired": completed or retired,
                "time_created_ns": len(self.entries),
                "time_discovered_completed_ns": int(completed),
            }
        )

    def waits(self):
        """The unfinished collectives of a trace, after a long standstill."""
        recorder = runpy.run_path(ROOT / "python/dlaunch/hook/_dlaunch_recorder.py")["Recorder"](threading.get_ident())
        recorder.follow_groups()
        recorder.recorder_quiet = 60
        collectives = json.loads(recorder.trace(True, 60, 0))["collectives"]
        return [(each["operation"], each["number"], each["peer"]) for each in collectives if not each["finished"]]


@pytest.fixture
def ring(monkeypatch):
    return Torch(monkeypatch)


def test_the_peer_of_a_message_is_known_in_a_group_of_any_size(ring):
    ring.add("nccl:recv 0<-2", 0)
    ring.add("nccl2:recv 0<-?", 0)
    assert ring.waits() == [("recv", 0, 12), ("recv", 0, -1)]


def test_the_parts_of_a_coalesced_collective_are_one_wait(ring):
    for name in ("nccl:_broadcast_oop", "nccl:_broadcast_oop", "nccl:ALLGATHER_coalesced"):
        ring.add(name, 5)
    assert ring.waits() == [("_broadcast_oop", 5, -1)]


def test_only_an_entry_that_was_seen_to_complete_finishes_those_before_it(ring):
    ring.add("nccl2:broadcast", 4)
    ring.add("nccl2:all_reduce", 5, completed=True)
    ring.add("nccl2:all_reduce", 6)
    ring.add("nccl2:send 0->1", 6, retired=True)
    assert ring.waits() == [("all_reduce", 6, -1)]


def test_stacks_are_not_read_for_a_ring_full_of_entries_that_never_complete(ring):
    ring.add("nccl:all_reduce", 1, completed=True)
    ring.add("nccl:all_reduce", 2)
    assert ring.waits() and "stacks" in ring.calls
    ring.calls.clear()
    for _ in range(500):
        ring.add("nccl:send 0->1", 2)
    assert ring.waits() and "stacks" not in ring.calls


def test_the_old_backend_is_read_under_its_new_name(ring):
    ring.world.pg_backend_config[ring] = "cuda:nccl-legacy"
    ring.add("nccl:all_reduce", 1)
    assert ring.waits() == [("all_reduce", 1, -1)]


@pytest.mark.parametrize("setting", ["TORCH_NCCL_BLOCKING_WAIT=1", "TORCH_NCCL_CUDA_EVENT_CACHE=False", "before 2.8"])
def test_a_ring_whose_events_may_have_been_freed_is_left_alone(ring, monkeypatch, setting):
    if "=" in setting:
        monkeypatch.setenv(*setting.split("="))
    else:
        del ring.native._dump_fr_trace_json
    ring.add("nccl:all_reduce", 1)
    assert (ring.waits(), ring.calls) == ([], [])


def test_the_thread_takes_a_context_that_exists_before_it_queries_events(ring, monkeypatch):
    class Driver:
        def __getattr__(self, name):
            return lambda *arguments: ring.calls.append((name, *(each for each in arguments if type(each) is int))) or 0

        def cuDeviceGetCount(self, count):
            count._obj.value = 4
            return 0

        def cuDevicePrimaryCtxGetState(self, device, _, is_active):
            is_active._obj.value = device == 2
            return 0

    monkeypatch.setattr("ctypes.CDLL", lambda *_, **__: Driver())
    ring.waits()
    taken = [("cuDevicePrimaryCtxRetain", 2), ("cuCtxSetCurrent",), ("cuThreadExchangeStreamCaptureMode",)]
    assert ring.calls == [*taken, "json"]
