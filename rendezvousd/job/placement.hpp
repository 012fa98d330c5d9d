#pragma once

#include <vector>

#include "rendezvousd/job/member.hpp"

namespace dlaunch {

/// Numbers the ranks of members that stand in their final order. Nodes may differ in size.
[[nodiscard]] std::vector<Placement> place_ranks(const std::vector<const Member*>& members);

/// "8(x3),4", or nothing if that would not fit a message.
[[nodiscard]] std::string describe_node_sizes(const std::vector<Placement>& placements);
/// For a Round's `rank_runs`.
[[nodiscard]] std::vector<RankRun> list_rank_runs(const std::vector<Placement>& placements);

}  // namespace dlaunch
