#pragma once

#include <string>
#include <vector>

namespace dlaunch {

/// The names in a folder, sorted; none if it cannot be read.
[[nodiscard]] std::vector<std::string> list_folder(const std::string& path);

/// Where a symbolic link leads. On failure it is empty, and errno says why.
[[nodiscard]] std::string read_link(const std::string& path);

/// Makes a folder and those above it. On failure errno says why.
[[nodiscard]] bool make_folders(const std::string& path);

/// Removes what it can. Links are removed, not followed, and other file systems are not entered.
void remove_tree(const std::string& path);

}  // namespace dlaunch
