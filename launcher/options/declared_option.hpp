#pragma once

#include <string>

namespace dlaunch {

/// How one of dlaunch's options is written, as it is declared to CLI11.
struct DeclaredOption {
    /// The long name, without the dashes.
    std::string name;
    /// What the help calls its value. Empty for a switch.
    std::string value_name;
    /// The short name, or 0.
    char letter = 0;
};

}  // namespace dlaunch
