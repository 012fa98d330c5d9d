#pragma once

#include <string>
#include <vector>

namespace dlaunch {

struct LogsCommand {
    /// The job's name. It may be empty.
    std::string job;
    /// Empty for all.
    std::vector<int> ranks;
    /// Go on until the job has ended.
    bool follow = false;
};

/// Prints a detached job's output, each stream to its own. Throws a Failure.
void print_logs(const LogsCommand& command);

}  // namespace dlaunch
