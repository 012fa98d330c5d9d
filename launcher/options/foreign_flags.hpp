#pragma once

// The flags of other launchers, and what to write in their place.

#include <optional>
#include <string>
#include <string_view>

namespace dlaunch {

/// If another launcher has this flag, such as --num_gpus: a sentence that says whose it is, and gives ours.
[[nodiscard]] std::optional<std::string> explain_foreign_flag(std::string_view flag);

/// A warning, if the flag abbreviates an option of ours but means something else to another launcher.
[[nodiscard]] std::optional<std::string> warn_of_misleading_abbreviation(std::string_view flag);

}  // namespace dlaunch
