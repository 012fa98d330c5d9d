#pragma once

// The doctor runs an ordinary job, with one examiner for a rank on each node.

#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The hidden first argument that makes dlaunchctl an examiner.
inline constexpr std::string_view examine_command = "examine-node";

/// A fact that an examiner adds where the GPUs are of a kind that NCCL cannot use.
inline constexpr std::string_view unfit_for_nccl = "GPU kind";

/// Surveys this node, tests its links to the others, and with `print_all` or as rank 0 prints all nodes' results.
void examine_node(bool print_all);

/// Reads one line of what it printed.
[[nodiscard]] std::optional<Join> parse_examination(const std::string& line);

}  // namespace dlaunch
