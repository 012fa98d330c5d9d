#pragma once

#include <cstdint>

#include "common/os/descriptor.hpp"

namespace dlaunch {

/// The life of the keeper process, the parent of all ranks. It obeys the agent, kills the ranks when the
/// lease ends, and returns, with no descendant left, once the agent has closed `commands` or died. Either
/// event also continues it if it has been stopped.
void run_keeper(int commands, UniqueFd reports, std::uint64_t rank_descriptor_limit);

}  // namespace dlaunch
