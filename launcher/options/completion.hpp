#pragma once

#include <string>
#include <string_view>

namespace dlaunch {

/// A script that completes dlaunch's options in bash, zsh or tcsh. Throws a Failure for any other shell.
[[nodiscard]] std::string completion_script(std::string_view shell);

}  // namespace dlaunch
