#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace dlaunch {

/// The lines of a text file as people save it: UTF-8 or UTF-16, with or without a byte-order mark, and with
/// any system's line ends. `what` names the file's purpose in a Failure.
[[nodiscard]] std::vector<std::string> read_lines(const std::filesystem::path& path, std::string_view what);

}  // namespace dlaunch
