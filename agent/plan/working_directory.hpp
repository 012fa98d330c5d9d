#pragma once

#include <filesystem>
#include <string>

#include "common/os/environment.hpp"

namespace dlaunch {

/// Moves this process to where the ranks run, and sets PWD. That is `wanted`, from --chdir, which may begin with ~ and
/// otherwise counts from `base`. An empty `base` is where this process is.
///
/// Returns the absolute path, or nothing if both are empty. It blocks, and throws a Failure.
[[nodiscard]] std::filesystem::path enter_working_directory(const std::filesystem::path& base,
                                                            const std::string& wanted, Environment& environment);

}  // namespace dlaunch
