#!/usr/bin/env bash
# batch.sh SBATCH_ARGUMENT...: submits a job, prints its output through all of its runs, and exits with its code.
# `sbatch --wait` asks too seldom.
set -euo pipefail
: >run/batch.out
id=$(sbatch --parsable --output=run/batch.out --open-mode=append "$@")
while [[ $(squeue --noheader --job="$id") ]]; do sleep 0.2; done &
tail --follow --lines=+1 --sleep-interval=0.1 --pid=$! run/batch.out
[[ $(scontrol show job "$id") =~ \ ExitCode=([0-9]+):([0-9]+) ]]
exit $((BASH_REMATCH[2] ? 128 + BASH_REMATCH[2] : BASH_REMATCH[1]))
