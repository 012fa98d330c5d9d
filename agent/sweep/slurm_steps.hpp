#pragma once

// The steps that a user's own srun has started beside dlaunch.

#include <string>
#include <vector>

#include "common/os/environment.hpp"

namespace dlaunch {

/// Whether the script that has started this process also has an srun running. It costs next to nothing.
[[nodiscard]] bool runs_beside_srun();

/// The GPUs that Slurm has given to the job's other steps on this host, by the host's numbers. Their tasks' variables
/// tell that, and scontrol does not.
[[nodiscard]] std::vector<std::string> gpus_of_other_steps(const Environment& environment);

}  // namespace dlaunch
