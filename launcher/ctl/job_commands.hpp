#pragma once

#include <string>
#include <vector>

namespace dlaunch {

/// jobs, status, stacks and stop.
[[nodiscard]] bool is_job_command(std::string_view word);

/// Takes the command and what follows it, and returns the exit code.
[[nodiscard]] int run_job_command(std::vector<std::string> arguments);

}  // namespace dlaunch
