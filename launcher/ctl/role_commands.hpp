#pragma once

// dlaunchctl and a job with roles, each of which is a job of its own under one supervisor.

#include "launcher/ctl/job_commands.hpp"
#include "launcher/ctl/live_job.hpp"

namespace dlaunch {

[[nodiscard]] bool has_roles(const LiveJob& job);

/// Leaves out the roles of those jobs that are among them.
void drop_roles(std::vector<LiveJob>& jobs);

/// The job that this one is a role of, if that runs on this machine. Otherwise this one.
[[nodiscard]] LiveJob whole_job_of(LiveJob job);

/// `status` or `stacks`, for each role that still runs.
[[nodiscard]] std::string show_roles(const LiveJob& job, const JobCommand& command);

/// For a command that takes one role at a time: throws a Failure that lists them, if the job has any.
void refuse_whole_job(const LiveJob& job, std::string_view command);

}  // namespace dlaunch
