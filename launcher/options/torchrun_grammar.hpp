#pragma once

// The parts of torchrun's grammar that CLI11 cannot be told.

#include <span>
#include <string>
#include <vector>

#include "common/os/environment.hpp"
#include "launcher/options/declared_option.hpp"
#include "launcher/options/setting.hpp"

namespace dlaunch {

/// dlaunch's arguments, parted at PROGRAM.
struct SpelledOut {
    /// For CLI11: the options, each as --whole-name or --whole-name=VALUE.
    std::vector<std::string> option_words;
    std::vector<std::string> program;
    /// `--` stood before PROGRAM.
    bool program_set_apart = false;
    /// About words that may not mean what the user thinks.
    std::vector<std::string> warnings;
    bool has_mpirun_flag = false;
};

/// The pass in front of CLI11: options end at PROGRAM, underscores stand for dashes, and a unique prefix will do.
/// mpirun's flags become ours. Throws a Failure.
[[nodiscard]] SpelledOut spell_out(std::span<const std::string> arguments, std::span<const DeclaredOption> options);

/// Gives each option that has no setting the value of its DLAUNCH_* variable, or else of torchrun's PET_* one.
void add_settings_from_variables(std::span<const DeclaredOption> options, const Environment& environment,
                                 Settings& settings);

}  // namespace dlaunch
