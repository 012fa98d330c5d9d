#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

/// The trace in a hook's answer, cut to fit a message. Nothing if it has none, or one that is malformed. Ages count
/// back from `wall_now_ms`.
[[nodiscard]] std::optional<RankTrace> parse_trace(std::string_view answer, std::int64_t wall_now_ms);

/// Blocks. The trace, with its stack, that a rank left when a collective failed.
[[nodiscard]] std::optional<RankTrace> read_last_trace(const std::filesystem::path& file);

}  // namespace dlaunch
