#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/declared_option.hpp"

namespace dlaunch {

/// Whether torchrun has an option of this long name too.
[[nodiscard]] bool is_torchrun_option(std::string_view name);

/// The option that a long flag stands for, such as --nproc_per_node or --nproc. An abbreviation that a release
/// took keeps its meaning, whatever options have been added since. Throws a Failure.
[[nodiscard]] const DeclaredOption& find_long_option(const std::string& flag, std::span<const DeclaredOption> options);

/// The same, but null where that would throw.
[[nodiscard]] const DeclaredOption* match_long_option(const std::string& flag, std::span<const DeclaredOption> options);

/// Throws a Failure that gives our option for another launcher's, or else suggests the nearest, if one is near.
[[noreturn]] void reject_unknown_option(const std::string& flag, std::span<const DeclaredOption> options);

/// The name that a mistyped word most likely stands for, if any is near it.
[[nodiscard]] std::optional<std::string> find_similar_name(std::string_view word,
                                                           const std::vector<std::string>& names);

}  // namespace dlaunch
