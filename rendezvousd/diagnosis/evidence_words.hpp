#pragma once

#include <string>
#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// How many lines of evidence go with a note or a report, and with whole stacks.
inline constexpr std::size_t few_evidence_lines = 5;
inline constexpr std::size_t many_evidence_lines = 12;

/// Printable lines on what is amiss with these ranks and their nodes, the gravest first. At most `most_lines`, of which
/// the last may say how many are left out.
[[nodiscard]] std::vector<std::string> describe_evidence(const std::vector<const RankState*>& ranks,
                                                         const RankStatus& status, std::size_t most_lines);

/// The same for all ranks, with a line end before each line, so that it can follow their stacks.
[[nodiscard]] std::string describe_all_evidence(const RankStatus& status, std::size_t most_lines);

}  // namespace dlaunch
