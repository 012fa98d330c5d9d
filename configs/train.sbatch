#!/bin/bash
#SBATCH --nodes=2
#SBATCH --gpus-per-node=2
#SBATCH --signal=USR1@120

# No srun is needed. dlaunch starts one rank per GPU on every node, and passes USR1 on to each.
dlaunch train.py "$@"
