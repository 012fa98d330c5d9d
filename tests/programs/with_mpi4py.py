"""with_mpi4py.py [raise]: adds up a number from every rank, unless the last is to raise an exception."""

import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if "raise" in sys.argv and world.rank == world.size - 1:
    raise ValueError("boom")
print(f"reduced {world.rank} of {world.size}: {world.allreduce(world.rank + 1)}")
