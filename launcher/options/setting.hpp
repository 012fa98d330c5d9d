#pragma once

#include <map>
#include <string>
#include <vector>

namespace dlaunch {

/// One value of an option, as the user gave it.
struct Setting {
    std::string value;
    /// The flag or the variable that it came from, for messages.
    std::string origin;
};

/// The values of each option that was given, by its long name. No list is empty.
using Settings = std::map<std::string, std::vector<Setting>, std::less<>>;

}  // namespace dlaunch
