#pragma once

#include <map>

#include "launcher/schedulers/starter.hpp"

namespace dlaunch {

extern const Starter srun_starter;

/// Whether SLURM_STEP_ID names a step of srun, and not that of a batch script or of salloc's shell.
[[nodiscard]] bool has_ordinary_step_id(const Environment& environment);

/// As few runs of srun as can give each agent all that the job holds on its node.
/// `job_details` is the output of `scontrol -d show job`.
[[nodiscard]] std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details);

/// What Slurm's accounting says of one of a job's nodes.
struct SlurmNode {
    int gpus = 0;
    /// A step runs there, other than the script and the one that this process is in.
    bool has_step = false;
};

/// By host, from the output of `scontrol -d show job` and `scontrol -o show step`.
[[nodiscard]] std::map<std::string, SlurmNode> read_slurm_nodes(const std::string& job_details,
                                                                const std::string& steps,
                                                                const Environment& environment);
/// Blocks. Empty without scontrol.
[[nodiscard]] std::map<std::string, SlurmNode> ask_slurm_about_nodes(const Environment& environment);

}  // namespace dlaunch
