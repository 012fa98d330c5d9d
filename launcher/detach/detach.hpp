#pragma once

#include <functional>

#include "agent/report/report_files.hpp"
#include "launcher/options/options.hpp"

namespace dlaunch {

/// Carries out --detach. It completes `spec` and calls `run_job` in a fork, which has a session of its own and none of
/// this process's streams. It returns in both processes, each time with the code to exit with.
[[nodiscard]] int detach(const Options& options, AgentSpec& spec, const Environment& environment,
                         const std::function<int(JobObserver)>& run_job);

}  // namespace dlaunch
