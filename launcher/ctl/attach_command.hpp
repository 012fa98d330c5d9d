#pragma once

#include <optional>
#include <string>

namespace dlaunch {

struct AttachCommand {
    /// The job's name. It may be empty if there is only one job.
    std::string job;
    /// Without it, the first that waits for input, or else 0.
    std::optional<int> rank;
};

/// Connects this terminal to a rank of a detached job until the user leaves or the rank ends. Throws a Failure.
void attach_to_rank(const AttachCommand& command);

}  // namespace dlaunch
