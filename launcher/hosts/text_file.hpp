#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace dlaunch {

/// A text file as people save it, in UTF-8: it may be UTF-8 or UTF-16. `what` names the file's purpose in a Failure,
/// and `advice` says what to do if it cannot be read.
[[nodiscard]] std::string read_text(const std::filesystem::path& path, std::string_view what,
                                    std::string_view advice = "check the path");

/// Removes the first line from the text, and returns it without a byte-order mark or any system's line end.
[[nodiscard]] std::string_view take_line(std::string_view& text);

}  // namespace dlaunch
