#pragma once

#include <optional>
#include <vector>

namespace dlaunch {

/// The numbers of agents with which a job can run.
struct JobSize {
    int least = 1;
    int most = 1;
    int multiple = 1;

    /// How many of `available` agents get ranks; 0 if they are too few.
    [[nodiscard]] int usable(int available) const;
};

/// The members of the next round, in order; none if there are too few. `places` are the last round's, empty where
/// a member has gone. Spares fill those first, and so survivors keep their node ranks where that is possible.
[[nodiscard]] std::vector<int> choose_round_members(const std::vector<std::optional<int>>& places,
                                                    const std::vector<int>& spares, const JobSize& size);

}  // namespace dlaunch
