#pragma once

#include "common/os/descriptor.hpp"
#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// Asks the dlaunch behind a control port for a rank's terminal, and connects this process's streams to it until the
/// user leaves or the rank ends. False if that dlaunch has no way to the rank. Throws a Failure.
[[nodiscard]] bool run_attached_terminal(UniqueFd control_port, const RankState& rank);

}  // namespace dlaunch
