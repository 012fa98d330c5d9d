#pragma once

#include <string>
#include <vector>

#include "common/os/environment.hpp"
#include "launcher/options/declared_option.hpp"
#include "launcher/options/setting.hpp"

namespace dlaunch {

/// dlaunch's options as text, and the words from PROGRAM on.
struct CommandLine {
    Settings settings;
    std::vector<std::string> program;
    /// About words that may not mean what the user thinks.
    std::vector<std::string> warnings;
};

/// Parses dlaunch's arguments. An option that is not among them is looked up in the environment. Throws a Failure.
[[nodiscard]] CommandLine read_command_line(const std::vector<std::string>& arguments, const Environment& environment);

/// Every option, in the order of the help.
[[nodiscard]] std::vector<DeclaredOption> declared_options();

[[nodiscard]] std::string help_text();

}  // namespace dlaunch
