#pragma once

#include <string>

#include "common/os/environment.hpp"

namespace dlaunch {

/// Where this process was started: all that a scheduler's code may look at, besides the files and services that
/// the variables name.
struct LaunchContext {
    Environment environment;
    std::string host;
    /// The step of the nearest slurmstepd above this process, if one can be seen: "batch", "interactive", "0"...
    std::string slurm_step;
    bool parent_is_slurm = false;
    bool has_terminal = false;
    /// srun started the container that this process is in, and the container has dropped Slurm's variables.
    bool lost_slurm_variables = false;
};

[[nodiscard]] LaunchContext read_launch_context();

}  // namespace dlaunch
