#pragma once

// What dlaunchctl prints about running jobs.

#include "launcher/ctl/live_job.hpp"

namespace dlaunch {

[[nodiscard]] std::string jobs_as_text(const std::vector<LiveJob>& jobs, bool at_daemon);
[[nodiscard]] std::string jobs_as_json(const std::vector<LiveJob>& jobs);

[[nodiscard]] std::string status_as_text(const LiveJob& job, const RankStatus& status);
[[nodiscard]] std::string status_as_json(const LiveJob& job, const RankStatus& status);

[[nodiscard]] std::string stacks_as_text(const RankStatus& status);
[[nodiscard]] std::string stacks_as_json(const LiveJob& job, const RankStatus& status);

}  // namespace dlaunch
