#pragma once

#include "agent/plan/spec.hpp"
#include "agent/report/report_files.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

struct FollowedLimit;

/// The whole life of a dlaunch that is its own agent: alone, or as one peer of several. Returns the exit code.
[[nodiscard]] int run_peer_agent(const AgentSpec& spec, const Environment& environment, ReportFiles files,
                                 FollowedLimit* limit = nullptr);

}  // namespace dlaunch
