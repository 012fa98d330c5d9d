#pragma once

#include <string>
#include <vector>

#include "common/os/environment.hpp"
#include "launcher/options/declared_option.hpp"
#include "launcher/options/setting.hpp"

namespace dlaunch {

/// One of the roles of a job file.
struct RoleLine {
    std::string name;
    /// FILE:LINE, for messages.
    std::string origin;
    bool service = false;
    Settings settings;
    std::vector<std::string> program;
};

/// dlaunch's options as text, and the words from PROGRAM on.
struct CommandLine {
    Settings settings;
    std::vector<std::string> program;
    /// About words that may not mean what the user thinks.
    std::vector<std::string> warnings;
    /// From --job, in the file's order. Each has the job's settings, with its own laid over them.
    std::vector<RoleLine> roles;
    /// The program is the job file's `command`, and was not typed.
    bool program_is_saved = false;
    /// It was written for mpirun: it has a flag of that one's, or --total-ranks.
    bool is_mpiruns = false;
};

/// Parses dlaunch's arguments. An option that is not among them is looked up in the file of --job, and then in the
/// environment. Throws a Failure.
[[nodiscard]] CommandLine read_command_line(const std::vector<std::string>& arguments, const Environment& environment);

/// Every option, in the order of the help.
[[nodiscard]] std::vector<DeclaredOption> declared_options();

[[nodiscard]] std::string help_text();

}  // namespace dlaunch
