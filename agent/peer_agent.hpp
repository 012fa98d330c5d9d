#pragma once

#include "agent/spec.hpp"
#include "common/environment.hpp"

namespace dlaunch {

/// The whole life of a dlaunch that is its own agent: alone, or as one peer of several. Returns the exit code.
[[nodiscard]] int run_peer_agent(AgentSpec spec, Environment environment);

}  // namespace dlaunch
