#pragma once

// How a plan takes its part of what several commands share. docs/sweeps.md has the rules.

#include <functional>
#include <optional>
#include <string>

#include "launcher/plan/node_choice.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// Has the plan's job claim what it uses. Without this it claims nothing, as the doctor's does.
void take_part_in_sweep(const Environment& environment, Plan& plan);

/// What the plan asks of its candidates, in their order. Nothing for a job that can only run on
/// this host, whose agent sees all that matters. `from_scheduler` gives the variables as the scheduler set them.
[[nodiscard]] std::optional<NodeRequest> request_nodes(const Plan& plan, const Options& options,
                                                       const Environment& environment,
                                                       const std::function<Environment()>& from_scheduler);

/// Moves the plan to the chosen nodes. Returns a warning, if one is due that no agent can give.
[[nodiscard]] std::string follow_choice(const NodeRequest& request, const NodeChoice& choice, const Options& options,
                                        Plan& plan);

/// "4 GPUs on each of 2 nodes, with room on 1 of 4; the rest is held by job ...".
[[nodiscard]] std::string describe_lack(const NodeRequest& request, const NodeChoice& choice);

}  // namespace dlaunch
