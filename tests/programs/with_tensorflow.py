import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
total = strategy.reduce("SUM", strategy.run(lambda: tf.constant(rank + 1)), axis=None)
print(f"reduced {rank} of {strategy.num_replicas_in_sync}: {int(total)}")
