#pragma once

#include "launcher/ctl/daemon_address.hpp"

namespace dlaunch {

struct JobCommand {
    /// jobs, status, stacks or stop.
    std::string name;
    /// Empty for the only one.
    std::string job;
    /// For an administrator, who sees everybody's.
    std::string user;
    bool json = false;
    bool kill = false;
    /// Also jobs that have ended.
    bool all = false;
    /// This machine's, even if DLAUNCH_DAEMON is set.
    bool local = false;
};

/// Returns what to print. Throws a Failure.
[[nodiscard]] std::string run_job_command(const JobCommand& command, const DaemonFlags& flags);

}  // namespace dlaunch
