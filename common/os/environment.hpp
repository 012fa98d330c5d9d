#pragma once

#include <climits>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// Environment variables as a value, so that what depends on them can be tested.
using Environment = std::map<std::string, std::string, std::less<>>;

[[nodiscard]] Environment current_environment();

/// From and to the NAME=VALUE form of execve.
[[nodiscard]] Environment from_assignments(const std::vector<std::string>& assignments);
[[nodiscard]] std::vector<std::string> to_assignments(const Environment& environment);

/// An empty value counts as unset, as `VAR= command` intends.
[[nodiscard]] std::optional<std::string> lookup(const Environment& environment, std::string_view name);

/// Throws a Failure naming the variable if it is set to anything but a number from 0 to `most`.
[[nodiscard]] std::optional<int> lookup_number(const Environment& environment, std::string_view name,
                                               int most = INT_MAX);

}  // namespace dlaunch
