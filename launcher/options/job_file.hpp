#pragma once

#include <span>
#include <string>
#include <vector>

#include "launcher/options/command_line.hpp"

namespace dlaunch {

/// What the file of --job says. Each role has only its own settings.
struct JobFile {
    Settings settings;
    std::vector<std::string> command;
    std::vector<RoleLine> roles;
};

/// Throws a Failure that names `file` and the line. `home` is what ~ stands for in a command that is one string.
[[nodiscard]] JobFile parse_job_file(std::string_view text, std::string_view file,
                                     std::span<const DeclaredOption> options, std::string_view home);

/// The stronger settings replace the weaker, and those that they exclude. Options that are meant to be repeated add up.
[[nodiscard]] Settings overlay(Settings weaker, const Settings& stronger);

/// Whether `overlay` keeps this option's weaker values too.
[[nodiscard]] bool adds_up(std::string_view option);

/// A role's name as a part of a variable's: REWARD_MODEL for reward-model.
[[nodiscard]] std::string name_in_variables(std::string_view role);

}  // namespace dlaunch
