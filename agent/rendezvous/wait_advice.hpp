#pragma once

// The likely cause of a peer's wait for its job to form. Each function returns nothing if it knows none.

#include <string>

#include "agent/plan/spec.hpp"

namespace dlaunch {

/// For a peer that has not reached the daemon. `is_own_address` says whether the endpoint names this host.
[[nodiscard]] std::string advise_on_unreached_daemon(const AgentSpec& spec, bool is_own_address);

/// For a peer that has joined, and waits for the others.
[[nodiscard]] std::string advise_on_missing_nodes(const AgentSpec& spec);

}  // namespace dlaunch
