"""Checks a history of operations on one key against a plain model, by Wing and Gong's search."""

from typing import NamedTuple


class Operation(NamedTuple):
    began: float
    ended: float
    kind: str
    argument: object
    result: object


def step(value, operation):
    """The model: the next value, and the result that the operation should have had."""
    if operation.kind == "set":
        return operation.argument, None
    if operation.kind == "add":
        return (value or 0) + operation.argument, (value or 0) + operation.argument
    if operation.kind == "compare_set":
        expected, desired = operation.argument
        return (desired, True) if value == expected else (value, False)
    if operation.kind == "erase":
        return None, value is not None
    return value, value


def is_linearizable(histories):
    """Takes each client's operations in their order. A state is how far each has come, and the value."""
    start = ((0,) * len(histories), None)
    seen, frontier = {start}, [start]
    while frontier:
        positions, value = frontier.pop()
        nexts = {
            client: own[at] for client, (own, at) in enumerate(zip(histories, positions, strict=True)) if at < len(own)
        }
        if not nexts:
            return True
        first_end = min(operation.ended for operation in nexts.values())
        for client, operation in nexts.items():
            after, result = step(value, operation)
            state = (tuple(at + (other == client) for other, at in enumerate(positions)), after)
            if operation.began <= first_end and result == operation.result and state not in seen:
                seen.add(state)
                frontier.append(state)
    return False
