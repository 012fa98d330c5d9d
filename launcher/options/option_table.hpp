#pragma once

#include <span>
#include <string>
#include <string_view>

namespace dlaunch {

struct OptionInfo {
    /// Without the dashes.
    std::string_view name;
    /// What the help calls its value; empty for a switch.
    std::string_view value;
    std::string_view help;
    char letter = 0;
    /// torchrun has it too.
    bool torchrun = false;
    /// Starts a section of the help.
    std::string_view heading;
};

[[nodiscard]] std::span<const OptionInfo> option_table();

[[nodiscard]] std::string help_text();
/// For bash, zsh or tcsh. Throws a Failure.
[[nodiscard]] std::string completion_script(std::string_view shell);

}  // namespace dlaunch
