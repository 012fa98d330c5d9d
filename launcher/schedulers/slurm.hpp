#pragma once

#include "launcher/schedulers/starter.hpp"

namespace dlaunch {

extern const Starter srun_starter;

/// Whether SLURM_STEP_ID names a step of srun, and not that of a batch script or of salloc's shell.
[[nodiscard]] bool has_ordinary_step_id(const Environment& environment);

/// As few runs of srun as can give each agent all that the job holds on its node.
/// `job_details` is the output of `scontrol -d show job`.
[[nodiscard]] std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details);

}  // namespace dlaunch
