#pragma once

// Slips in the words from PROGRAM on.

#include <optional>
#include <span>
#include <string>

#include "launcher/options/command_line.hpp"

namespace dlaunch {

/// Whether the words run a launcher, which starts workers of its own and has options like ours.
[[nodiscard]] bool runs_launcher(std::span<const std::string> program);

/// One line about the options of ours that stand after PROGRAM, and that dlaunch was not given.
[[nodiscard]] std::optional<std::string> note_late_options(const CommandLine& line,
                                                           std::span<const DeclaredOption> options);

}  // namespace dlaunch
