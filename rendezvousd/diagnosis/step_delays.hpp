#pragma once

#include <cstdint>
#include <vector>

#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

/// One step of training, as one group's collectives show it.
struct StepDelays {
    /// The number of its last collective.
    std::int64_t end = 0;
    Duration length{};
    /// For each member: how long those that came first had to wait for it.
    std::vector<Duration> delays;

    /// The positions of the members that came far behind all the others: at most half, and often none.
    /// `least_gap` is the least that counts, and `least_share` the same as a percentage of the step.
    [[nodiscard]] std::vector<std::size_t> late_members(Duration least_gap, int least_share) const;
    /// The delay of a member that is neither early nor late.
    [[nodiscard]] Duration usual_delay() const;
};

/// The steps that all of these members of one group have finished, except those that end at `after` or before.
[[nodiscard]] std::vector<StepDelays> measure_steps(const std::vector<const Arrivals*>& members, std::int64_t after);

}  // namespace dlaunch
