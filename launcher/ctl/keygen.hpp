#pragma once

#include <filesystem>
#include <string>

namespace dlaunch {

/// Writes a new named key to `output`, or to the user's default file. Never replaces a file. Returns what to print.
[[nodiscard]] std::string run_keygen(const std::string& name, std::filesystem::path output);

}  // namespace dlaunch
