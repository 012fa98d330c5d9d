#pragma once

#include <string>
#include <string_view>

#include "common/text.hpp"

namespace dlaunch {

/// A host's name in lower case and without its domain. It serves advice; two hosts may have the same.
[[nodiscard]] inline std::string short_host_name(std::string_view name) {
    return lower_case(name.substr(0, name.find('.')));
}

}  // namespace dlaunch
