#pragma once

// Which job the user means by JOB. The name may be empty. Every call throws a Failure unless there is just one.

#include "launcher/ctl/live_job.hpp"

namespace dlaunch {

/// The exit code when the job is not there, or not as the command needs it.
inline constexpr int no_such_job = 1;

[[nodiscard]] LiveJob choose_job(std::vector<LiveJob> jobs, const std::string& name,
                                 const std::optional<DaemonAddress>& daemon);

/// Of this machine's jobs. If none fits, a detached one that has ended or runs on another host may.
[[nodiscard]] LiveJob choose_job_here(const std::string& name);

/// As that, for `history`. With no name and no job that runs, the latest detached one that has ended is meant.
[[nodiscard]] LiveJob choose_job_for_history(const std::string& name);

/// As that, for `logs`. With no name and no detached job that runs, the latest that has ended is meant.
[[nodiscard]] LiveJob choose_job_for_logs(const std::string& name);

// In a job with roles, each role is a job of its own under one supervisor.

[[nodiscard]] bool has_roles(const LiveJob& job);
/// Those that still run, by name.
[[nodiscard]] std::vector<LiveJob> find_roles(const LiveJob& job);
/// The job that this one is a role of, if that runs on this machine. Otherwise this one.
[[nodiscard]] LiveJob whole_job_of(LiveJob job);
/// For a command that takes one role at a time: throws a Failure that lists them, if the job has any.
void refuse_whole_job(const LiveJob& job, std::string_view command);

}  // namespace dlaunch
