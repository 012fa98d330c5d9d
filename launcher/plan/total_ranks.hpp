#pragma once

// How -n, the number of ranks in the whole job, is dealt out to nodes. Each function throws a Failure.

#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// Makes each host's slots its ranks, and drops the hosts that get none. The job's hosts come first and its spares
/// next, and after them the others that could stand in for any of the job's. Returns the number of the job's.
[[nodiscard]] int deal_to_hosts(const Options& options, std::vector<Host>& hosts, std::vector<std::string>& warnings);

/// Gives a peer its part. Its plan is complete in all else.
void deal_to_peer(const Options& options, Plan& plan);

}  // namespace dlaunch
