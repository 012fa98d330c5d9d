#pragma once

// Many programs read Slurm's task variables instead of RANK. When dlaunch fans out inside an allocation,
// each rank gets those that it would have had from srun.

#include "common/os/environment.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// For the agent's rank at `index`.
[[nodiscard]] Environment slurm_task_variables(const Round& round, int index);

/// Removes what describes the agent as a task, and that ranks do not always get a value for.
void forget_slurm_task(Environment& inherited);

/// Whether the job has only a share of its GPUs, as Slurm grants with --gres=shard or --gres=mps.
[[nodiscard]] bool shares_gpus_with_other_jobs(const Environment& environment);

}  // namespace dlaunch
