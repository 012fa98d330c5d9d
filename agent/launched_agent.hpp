#pragma once

#include <string>
#include <vector>

namespace dlaunch {

/// The whole life of an agent that a launcher started. Takes the words after `--agent`.
/// Exits 0 once the launcher has heard from it, whatever became of the job.
[[nodiscard]] int run_launched_agent(const std::vector<std::string>& arguments);

}  // namespace dlaunch
