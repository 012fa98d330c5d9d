#pragma once

// What /proc says about a rank. Nothing here takes the lock on a process's memory, which a stuck one may hold.

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

struct ProcessView {
    /// The one that does the work: under a wrapper script, the first Python, or else the first that is no shell.
    pid_t pid = 0;
    RankState::Life life = RankState::Life::unknown;
    /// Its path, if it is a Python.
    std::filesystem::path python;
    /// In place of a stack: where it sleeps in the kernel.
    std::string kernel_frame;
    /// The rank and all below it.
    std::vector<pid_t> family;
};

/// The process and all below it, generation by generation.
[[nodiscard]] std::vector<pid_t> family_of(pid_t rank);

[[nodiscard]] ProcessView view_process(pid_t rank);

}  // namespace dlaunch
