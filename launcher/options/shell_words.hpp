#pragma once

#include <string>
#include <vector>

#include "launcher/options/setting.hpp"

namespace dlaunch {

struct ShellWords {
    std::vector<std::string> words;
    /// The first character that a shell would have acted on, such as $ or |, if there is one. It stays in its word.
    std::string shell_syntax;
};

/// Splits a setting at blanks, with a POSIX shell's quotes and backslashes. Nothing is expanded, but the ~ of a word
/// that begins with ~/ becomes %{HOME}. Throws a Failure if a quote is left open.
[[nodiscard]] ShellWords split_shell_words(const Setting& setting);

}  // namespace dlaunch
