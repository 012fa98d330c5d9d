#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"

namespace dlaunch {

/// Replaces this process. Returns an errno if it cannot.
int execute(const std::string& path, std::vector<std::string>& arguments, std::vector<std::string>& assignments);

[[nodiscard]] bool is_regular_file(const std::string& path);
[[nodiscard]] bool is_executable_file(const std::string& path);

/// The first file of that name in PATH that passes the test.
[[nodiscard]] std::optional<std::string> find_in_path(const std::string& name, const Environment& environment,
                                                      bool (*test)(const std::string&) = is_executable_file);

}  // namespace dlaunch
