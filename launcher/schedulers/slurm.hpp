#pragma once

#include "launcher/schedulers/starter.hpp"

namespace dlaunch {

/// One srun for each component of the job. `job_details` is the output of `scontrol -d show job`.
[[nodiscard]] std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details);

}  // namespace dlaunch
