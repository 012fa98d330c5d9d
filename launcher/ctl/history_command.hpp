#pragma once

#include <functional>

#include "launcher/ctl/job_commands.hpp"
#include "launcher/ctl/live_job.hpp"

namespace dlaunch {

/// Shows the history of the job that `choose` finds, or of the --report file that is named in its place. Returns what
/// to print. Throws a Failure.
[[nodiscard]] std::string show_history(const JobCommand& command, const std::function<LiveJob()>& choose);

}  // namespace dlaunch
