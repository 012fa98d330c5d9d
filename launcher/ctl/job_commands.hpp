#pragma once

#include <filesystem>

#include "launcher/ctl/daemon_address.hpp"

namespace dlaunch {

struct JobCommand {
    /// As it was typed, such as "status".
    std::string name;
    /// The job's name. It may be empty if there is only one job.
    std::string job;
    /// For evict.
    std::string host;
    /// The user whose jobs are meant. It is for an administrator, who sees everybody's.
    std::string user;
    bool json = false;
    /// Where to write the history as a page.
    std::filesystem::path html;
    bool kill = false;
    /// List also the jobs that have ended.
    bool all = false;
    /// Look at this machine's jobs, even if DLAUNCH_DAEMON is set.
    bool local = false;
};

/// Whether the command of this name changes a job, and does not just show it.
[[nodiscard]] inline bool command_acts(std::string_view name) {
    return name == "stop" || name == "evict" || name == "restart";
}

/// Returns what to print. Throws a Failure.
[[nodiscard]] std::string run_job_command(const JobCommand& command, const DaemonFlags& flags);

}  // namespace dlaunch
