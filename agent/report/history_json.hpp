#pragma once

// A history as the fields that docs/history.md states. Heavy: for source files that write JSON.

#include "common/json.hpp"
#include "common/protocol/history.hpp"

namespace dlaunch {

/// Adds `stragglers`, `history`, `goodput` and `history_totals`.
void add_history(const JobHistory& history, Json& document);

/// No file of --report is longer.
inline constexpr std::size_t largest_report = 4U << 20U;

/// For a file that may hold anything: Json is slow with many keys, and recurses when it copies a deep value.
using ReadJson = nlohmann::json;

/// Reads those fields back. Throws a ReadJson::exception if one is missing, or of another type.
[[nodiscard]] JobHistory read_history(const ReadJson& document);

}  // namespace dlaunch
