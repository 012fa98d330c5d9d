#pragma once

// Which session the keeper is in, and so the ranks.

#include "agent/process/keeper_main.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// Whether the scheduler knows its job's processes by their session, as PBS does. It cannot suspend, count or limit
/// one that has left it.
[[nodiscard]] inline bool scheduler_goes_by_session(const Environment& environment) {
    return environment.contains("PBS_JOBID");
}

/// Runs the keeper in a session of its own, out of the way of a SIGKILL for dlaunch's group or session. The agent's
/// death continues it if it has been stopped.
void keep_in_own_session(KeeperSetup setup);

/// Runs the keeper as a child that stays in the job's session, where the scheduler may kill it along with the agent.
/// This process leaves the session, and ends whatever outlives the keeper. To the agent it stands for the keeper:
/// SIGCONT is passed on, and SIGKILL kills both.
void keep_in_job_session(KeeperSetup setup);

}  // namespace dlaunch
