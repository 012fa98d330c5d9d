#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/environment.hpp"

namespace dlaunch {

struct Setting {
    std::string value;
    /// The flag or the variable that it came from, for messages.
    std::string origin;
};

/// Options as text, by their names in the table, and the words from PROGRAM on.
struct CommandLine {
    std::map<std::string_view, std::vector<Setting>> settings;
    std::vector<std::string> program;
};

/// Follows torchrun's grammar, which an option library cannot be told: options end at PROGRAM, underscores
/// stand for dashes, and any unique prefix will do. An option that is not given is looked up in DLAUNCH_*,
/// then in PET_*. Throws a Failure.
[[nodiscard]] CommandLine read_command_line(const std::vector<std::string>& arguments, const Environment& environment);

}  // namespace dlaunch
