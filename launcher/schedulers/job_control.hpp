#pragma once

// Asking Slurm and PBS about the job that dlaunch runs in, and putting it back in the queue.

#include <string>

#include "agent/time_limit/scheduled_job.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

[[nodiscard]] ScheduledJob ask_slurm_about_job(const Environment& environment);
[[nodiscard]] std::string requeue_in_slurm(const Environment& environment);
[[nodiscard]] std::string requeue_in_slurm_within(Duration timeout, const Environment& environment);
[[nodiscard]] ScheduledJob ask_pbs_about_job(const Environment& environment);

/// From `scontrol show job`, with its times in seconds since 1970. `now` counts from then too.
[[nodiscard]] ScheduledJob read_slurm_job(const std::string& text, Duration now);
/// From `qstat -f`, with its times in UTC.
[[nodiscard]] ScheduledJob read_pbs_job(const std::string& text, Duration now);

}  // namespace dlaunch
