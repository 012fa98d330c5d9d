#pragma once

// Asking Slurm and PBS about the job that dlaunch runs in.

#include <string>

#include "agent/time_limit/scheduled_job.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

[[nodiscard]] ScheduledJob ask_slurm_about_job(const Environment& environment);
[[nodiscard]] ScheduledJob ask_pbs_about_job(const Environment& environment);

/// As a host list. Throws a Failure.
[[nodiscard]] std::string ask_slurm_for_nodes_of(const std::string& partition, const Environment& environment);

/// The job's name for scontrol. One task of an array has the array's own id, which would stand for all of them.
[[nodiscard]] std::string slurm_job_name(const Environment& environment);
/// For an error: what a scheduler's program said, in place of what it was asked for.
[[nodiscard]] std::string describe_answer(std::string_view program, const std::string& text);

/// From `scontrol show job`, with its times in seconds since 1970. `now` counts from then too.
[[nodiscard]] ScheduledJob read_slurm_job(const std::string& text, Duration now);
/// From `qstat -f`, with its times in UTC.
[[nodiscard]] ScheduledJob read_pbs_job(const std::string& text, Duration now);

}  // namespace dlaunch
