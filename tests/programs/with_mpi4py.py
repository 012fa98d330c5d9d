"""with_mpi4py.py [raise | exit]: adds up a number from every rank, unless the last is to fail first."""

import contextlib
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if world.rank == world.size - 1:
    if "raise" in sys.argv:
        raise ValueError("boom")
    if "exit" in sys.argv:
        sys.exit(3)
    with contextlib.suppress(SystemExit):
        sys.exit(4)
print(f"reduced {world.rank} of {world.size}: {world.allreduce(world.rank + 1)}")
