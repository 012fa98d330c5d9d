#pragma once

#include <string_view>

namespace dlaunch {

/// CMakeLists.txt reads the project's version from this line.
inline constexpr std::string_view version = "0.1.0";

/// Releases of one major version can run a job together.
[[nodiscard]] constexpr bool are_compatible(std::string_view one, std::string_view other) {
    return one.substr(0, one.find('.')) == other.substr(0, other.find('.'));
}

}  // namespace dlaunch
