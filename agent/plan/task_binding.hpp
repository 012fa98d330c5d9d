#pragma once

#include <optional>

#include "common/os/environment.hpp"
#include "common/protocol/node_report.hpp"

namespace dlaunch {

/// A warning if whatever started this agent has bound it to fewer cores than it has ranks, since they inherit that.
/// `cores` are those that the agent may use, and `host_cores` those that it could without a binding.
[[nodiscard]] std::optional<Finding> judge_task_binding(const Environment& environment, int ranks, int cores,
                                                        int host_cores);

/// Adds that warning for this process.
void check_task_binding(const Environment& environment, int ranks, NodeReport& report);

}  // namespace dlaunch
