#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace dlaunch {

/// dlaunch's own executable, for hosts that lack it.
struct ProgramCopy {
    std::shared_ptr<const std::string> bytes;
    /// install.sh, with the facts about this executable in front. It is for the standard input of `sh -s`.
    std::string script;
};

/// Reads and hashes the executable. It blocks, and throws a Failure.
[[nodiscard]] ProgramCopy read_program_copy(const std::filesystem::path& executable);

/// The text of install.sh, which the build compiles in.
[[nodiscard]] std::string_view install_script();

}  // namespace dlaunch
