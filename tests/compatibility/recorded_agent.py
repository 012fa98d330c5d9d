"""A stand-in for an agent of release 0.1.0, which repeats the Join that a real one sent."""

from support.wire import Fields, connect, frame

RANK_FAILED, ENDED = 5, 6

# The fields of that release's messages, as far as tests read them. A tuple is an optional, and a dict a record.
EVIDENCE = {"gpus": str, "exception": str, "last_words": str, "memory": str, "out_of_memory": int, "logs": str}
CULPRIT = {
    "rank": int,
    "host": str,
    **dict.fromkeys(["node_rank", "pid", "exit_code", "signal"], int),
    "evidence": EVIDENCE,
}
GROUP = {"ranks": str, "count": int, "how": str, "like_culprit": int}
ACCOUNT = {"culprit": (CULPRIT,), "failed": [GROUP], "lost_peer": int, "stopped": int}
VERDICT = {"exit_code": int, "reason": str, "account": ACCOUNT, "of_job": int}
PLACEMENT = dict.fromkeys(
    [
        "node_rank",
        "nodes",
        "first_rank",
        "world_size",
        "first_local_rank",
        "local_world_size",
        "first_role_rank",
        "role_world_size",
    ],
    int,
)
ROUND = {"attempt": int, "restarts": int, "max_restarts": int, "placement": PLACEMENT, "master_address": str}
ROUND |= {"master_port": int, "hosted_store": int, "fenced": int, "stranded_libraries": [int], "ranks_per_node": str}
ROUND |= {"master_seen_at": str, "resilient": int}
JOIN = {"agent": str, "host": str, "pid": int, "members": int, "node_rank": (int,), "task": (str,), "ranks": int}
JOIN |= {"role": str, "max_restarts": int, "hosted_store": int, "heartbeat_timeout": int, "join_timeout": int}
JOIN |= {"resuming": int, "addresses": [str]}
MESSAGES = {
    12: ("OpenStore", {"attempt": int, "loopback_only": int, "world_size": int}),
    15: ("Round", ROUND),
    16: ("Stop", {"attempt": int, "signal": int, "from_scheduler": int, "likely": VERDICT, "after_failure": int}),
    17: ("Verdict", VERDICT),
    18: ("Forgotten", {}),
    23: ("Standby", {"attempt": int, "resilient": int, "spare": int}),
    24: ("Dismissed", {"reason": str}),
}


class Record(Fields):
    def __init__(self, content):
        self.rest = content


def decode(fields, kind):
    if kind is int:
        return fields.number()
    if kind is str:
        return fields.text().decode()
    if isinstance(kind, tuple):
        return decode(fields, kind[0]) if fields.number() else None
    if isinstance(kind, list):
        return [decode(fields, kind[0]) for _ in range(fields.number())]
    return decode_fields(Record(fields.text()), kind)


def decode_fields(fields, layout):
    return {name: decode(fields, kind) for name, kind in layout.items()}


class RecordedAgent:
    def __init__(self, port, job, join):
        self.connection = connect(port)
        self.connection.sendall(b"DLCH" + frame(0, 1, 1, job.encode()))
        assert Fields(self.connection).number() == 1
        self.connection.sendall(bytes.fromhex(join))

    def send(self, kind, *fields):
        self.connection.sendall(frame(kind, *fields))

    def next_order(self):
        """The next message that is not just for people to read."""
        while True:
            fields = Fields(self.connection)
            if (kind := fields.number()) in MESSAGES:
                name, layout = MESSAGES[kind]
                return {"message": name, **decode_fields(fields, layout)}

    def await_order(self, name):
        while (order := self.next_order())["message"] != name:
            assert order["message"] in ("Round", "Standby", "Stop"), order
        return order
