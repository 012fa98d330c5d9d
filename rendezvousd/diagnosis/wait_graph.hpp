#pragma once

#include <optional>
#include <vector>

#include "rendezvousd/diagnosis/participants.hpp"

namespace dlaunch {

/// Ranks that are at one collective, or in one call that has no record.
struct Party {
    Participants ranks;
    /// As the first of them has it. Null for a call without a record.
    const Collective* collective = nullptr;
};

/// Why ranks wait. It points into the participants.
struct Impasse {
    WatchFinding::Kind kind = WatchFinding::Kind::missing;
    /// The ranks that wait, and have done nothing odd.
    Party waiting;
    /// Those that are missing, or astray. None if all have arrived.
    Party odd;
    /// As many ranks are on one side as on the other, so either may be the one astray.
    bool is_even = false;
};

/// Follows who waits for whom, from the ranks that have waited for `patience`, to those that wait for nobody or in a
/// circle. Nothing if no rank has waited that long, or if the traces do not tell why.
[[nodiscard]] std::optional<Impasse> find_impasse(const std::vector<Participant>& participants, Duration patience);

}  // namespace dlaunch
