#pragma once

#include <string>
#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// Ranks with equal stacks.
struct StackGroup {
    std::vector<int> ranks;
    /// Printable, the innermost first. For ranks that have no stack, one line that says why.
    std::vector<std::string> frames;
    bool has_stack = true;
    /// The lowest of them.
    RankState example;
};

/// The smallest group comes first, since that is where the trouble usually is.
[[nodiscard]] std::vector<StackGroup> group_stacks(const std::vector<RankState>& ranks);

/// A line such as "rank 9 in read; 15 ranks in all_reduce", then each group's stack, then what to install.
[[nodiscard]] std::string describe_stacks(const std::vector<RankState>& ranks, std::size_t most_groups,
                                          std::size_t most_frames);
/// The same with every frame, as far as a verdict has room beside the evidence that follows them.
[[nodiscard]] std::string describe_whole_stacks(const std::vector<RankState>& ranks, const std::string& evidence);

[[nodiscard]] std::vector<int> numbers_of(const std::vector<RankState>& ranks);
/// "rank 9 (node02, pid 4711)".
[[nodiscard]] std::string identify(const RankState& rank);
/// "exited 0", or "is in load_index (data.py:88)", with the same of a worker that is at work.
[[nodiscard]] std::string whereabouts(const RankState& rank);
/// Its innermost frame that is the program's own, or else just the innermost.
[[nodiscard]] std::string place_of(const RankState& rank);
/// "rank 9 waits", "ranks 0-8 wait".
[[nodiscard]] std::string subject(const std::vector<int>& ranks, std::string_view one, std::string_view several);
/// What would get better stacks, or nothing.
[[nodiscard]] std::string stack_advice(const std::vector<RankState>& ranks);

}  // namespace dlaunch
