#pragma once

#include "rendezvousd/diagnosis/wait_graph.hpp"

namespace dlaunch {

/// Says what an impasse is, with what the nodes of `status` have seen that bears on it.
[[nodiscard]] WatchFinding describe_impasse(const Impasse& impasse, const RankStatus& status);

}  // namespace dlaunch
