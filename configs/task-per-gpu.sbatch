#!/bin/bash
#SBATCH --nodes=2
#SBATCH --gpus-per-node=2
#SBATCH --ntasks-per-node=2

# Each task runs one rank. With --ntasks-per-node=1 instead, each would run one per GPU.
srun dlaunch train.py "$@"
