#pragma once

// Who holds a job up, in words. `status` has every rank, in order.

#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

struct Holdup {
    /// What the collectives show, if they do.
    std::optional<WatchFinding> finding;
    /// The finding's headline, or else what the stacks suggest.
    std::string summary;
    std::optional<Culprit> culprit;
    /// It had ended by itself when it was looked at.
    bool culprit_has_ended = false;
    /// It goes on with collectives of other groups.
    bool culprit_is_at_work = false;
    /// Of the ranks that were running: cut to fit a report, and whole.
    std::string stacks;
    std::string whole_stacks;
};

/// Compares the collectives of the ranks that have waited for `patience` with those of the others. Nothing if they tell
/// nothing.
[[nodiscard]] std::optional<Holdup> compare_collectives(const RankStatus& status, Duration patience);

[[nodiscard]] bool has_ended(const RankStatus& status, int rank);

/// Adds what ranks that died of a collective have left. One that has left nothing is no suspect for that.
void add_victims(const std::vector<RankFailed>& victims, RankStatus& status);

/// After ranks have timed out: the same, or else who of the others still runs. Nothing if none does.
[[nodiscard]] std::optional<Holdup> explain_timeout(const RankStatus& status);

/// After --hang-timeout: the same, or else the rank whose stack is unlike that of most.
[[nodiscard]] std::optional<Holdup> explain_hang(const RankStatus& status);

}  // namespace dlaunch
