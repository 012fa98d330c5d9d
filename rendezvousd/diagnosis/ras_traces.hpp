#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// The hosts that have each address.
using HostsByAddress = std::map<std::string, std::set<std::string>>;

/// Makes the traces that one agent has from NCCL's RAS like any others. `status` has every rank, in order.
///
/// Each gets the rank that has its process. If one that answered has none, all are dropped, since its rank would seem
/// to be missing. Where all have launched the same, they wait only if something shows that they cannot finish.
void place_ras_traces(const HostsByAddress& hosts, RankStatus& status);

}  // namespace dlaunch
