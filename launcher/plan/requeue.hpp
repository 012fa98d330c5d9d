#pragma once

// What --warn-before and --requeue do before a job runs, and after it.

#include <optional>

#include "agent/time_limit/time_limit_watch.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// Asks the scheduler for the first time, and adds to the plan's warnings whatever will not work.
/// Nothing, at no cost, without these options; nothing too if no scheduler can tell of a limit.
[[nodiscard]] std::optional<FollowedLimit> follow_time_limit(const TimeLimitPolicy& policy,
                                                             const Environment& environment, Plan& plan);

/// Puts the scheduler's job back in the queue if the time limit or preemption has ended dlaunch's, with `code`.
/// Returns the code to exit with.
[[nodiscard]] int requeue_if_cut_short(FollowedLimit& followed, const Plan& plan, const Environment& environment,
                                       int code);

}  // namespace dlaunch
