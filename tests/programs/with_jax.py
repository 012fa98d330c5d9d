import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
rank, size = jax.process_index(), jax.process_count()
print(f"reduced {rank} of {size}: {multihost_utils.process_allgather(jax.numpy.array(rank + 1)).sum()}")
