#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "agent/plan/spec.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// The fork that runs a detached job, as its parent knows it.
struct BackgroundLauncher {
    pid_t pid = 0;
    /// It sends LogEntries here.
    UniqueFd link;
    /// Its standard error.
    UniqueFd errors;
    std::filesystem::path log;
};

/// The part of `dlaunch --detach` that stays with the terminal. It shows what the launcher says and passes signals on.
/// Once the ranks run, it prints the job's id and returns 0. If the job ends first, it returns that code.
[[nodiscard]] int wait_in_foreground(BackgroundLauncher launcher, const AgentSpec& spec);

}  // namespace dlaunch
