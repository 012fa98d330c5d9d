#pragma once

#include <sys/types.h>

#include <cstdint>

#include "common/os/descriptor.hpp"

namespace dlaunch {

struct KeeperSetup {
    pid_t agent = 0;
    int commands = -1;
    UniqueFd reports;
    std::uint64_t rank_descriptor_limit = 0;
};

/// The life of the keeper process, the parent of all ranks. It obeys the agent, kills the ranks when the
/// lease ends, and returns, with no descendant left, once the agent has closed `commands` or died.
void run_keeper(KeeperSetup setup);

}  // namespace dlaunch
