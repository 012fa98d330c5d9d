"""nccl_records.py VERSION TROUBLE: a stand-in for a PyTorch rank that is stuck under NCCL.

It has only what dlaunch's hook uses. Its Flight Recorder answers in the documented form: through `_dump_nccl_trace` up
to 2.14, and as the ring "nccl2" in 2.16, where any other name gives an empty reply.
"""

import json
import os
import pickle
import sys
import time
import types

version, trouble = sys.argv[1:]
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def entry(number, operation, function, line):
    done = time.time_ns() if number < 5 else 0
    return {
        "record_id": number,
        "pg_id": 0,
        "process_group": ["0", "default_pg"],
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "op_id": number,
        "is_p2p": False,
        "profiling_name": f"nccl:{operation}",
        "input_sizes": [[16, 2]],
        "input_dtypes": ["BFloat16"],
        "output_sizes": [[16, 2]],
        "state": "completed" if done else "scheduled",
        "retired": bool(done),
        "time_created_ns": time.time_ns(),
        "time_discovered_completed_ns": done,
        "frames": [
            {"name": operation, "filename": "/env/site-packages/torch/distributed/distributed_c10d.py", "line": 1},
            {"name": function, "filename": "/work/train.py", "line": line},
        ],
    }


entries = [entry(number, "all_reduce", "backward", 5) for number in range(1, 6)]
if rank == 2 and trouble == "missing":
    entries.pop()
if rank == 2 and trouble == "astray":
    entries[-1] = entry(5, "broadcast", "log", 9)


def reader(encode, is_filled):
    def dump(includeCollectives=True, includeStackTraces=False, onlyActive=False, backend="gloo"):
        reply = {"version": "2.10", "pg_config": {}, "pg_status": {}}
        if is_filled(backend):
            reply["pg_status"]["0"] = {"last_enqueued_collective": str(len(entries)), "last_completed_collective": "4"}
        if is_filled(backend) and includeCollectives:
            reply["entries"] = [
                {key: value for key, value in each.items() if includeStackTraces or key != "frames"}
                for each in entries
                if not (onlyActive and each["retired"])
            ]
        return encode(reply)

    dump.__doc__ = (
        "(includeCollectives: bool, backend: str = 'gloo')" if version == "2.16" else "(includeCollectives: bool)"
    )
    return dump


class Group:
    group_desc = "default_pg"


def main():
    native = types.SimpleNamespace()
    for suffix, encode in (("", pickle.dumps), ("_json", lambda reply: json.dumps(reply).encode())):
        setattr(native, f"_dump_fr_trace{suffix}", reader(encode, lambda backend: backend == "nccl2"))
        setattr(native, f"_dump_nccl_trace{suffix}", reader(encode, lambda _: version != "2.16"))
    group = Group()
    world = types.SimpleNamespace(
        pg_names={group: "0"},
        pg_group_ranks={group: {each: each for each in range(size)}},
        pg_backend_config={group: "cuda:nccl"},
    )
    sys.meta_path[0].find_spec("torch")  # As `import torch` would.
    sys.modules["torch"] = types.SimpleNamespace(_C=types.SimpleNamespace(_distributed_c10d=native))
    sys.modules["torch.distributed.distributed_c10d"] = types.SimpleNamespace(
        _world=world, get_rank=lambda: rank, is_initialized=lambda: True, new_group=None
    )
    time.sleep(600)


main()
