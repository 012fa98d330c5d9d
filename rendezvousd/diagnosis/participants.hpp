#pragma once

#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// A process that takes part in collectives, or a rank that has none that is known to.
struct Participant {
    /// With the number that the process takes for its rank.
    RankState state;
    /// The rank that dlaunch started, which is another where a rank starts processes of its own.
    int launched_rank = 0;
    /// Points into the status. Null for a rank that gave none.
    const RankTrace* trace = nullptr;

    [[nodiscard]] bool has_answered() const { return trace != nullptr && trace->answered; }
    [[nodiscard]] bool waits() const { return has_answered() && trace->waiting; }
    /// What it waits in. Null if it does not, or if that has no record.
    [[nodiscard]] const Collective* awaited() const;
};

using Participants = std::vector<const Participant*>;

/// In the order of their numbers.
[[nodiscard]] std::vector<Participant> list_participants(const RankStatus& status);

/// Ascending, and each once.
[[nodiscard]] std::vector<int> numbers_of(const Participants& participants);

}  // namespace dlaunch
