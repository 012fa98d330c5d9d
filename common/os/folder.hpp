#pragma once

// File operations that report failure as a value, since /proc and others' folders change under the reader.

#include <filesystem>
#include <string>
#include <vector>

namespace dlaunch {

/// The names in a folder, sorted; none if it cannot be read.
[[nodiscard]] std::vector<std::string> list_folder(const std::filesystem::path& path);

/// Where a symbolic link leads. On failure it is empty, and errno says why.
[[nodiscard]] std::filesystem::path read_link(const std::filesystem::path& path);

/// Makes a folder and those above it. On failure errno says why.
[[nodiscard]] bool make_folders(const std::filesystem::path& path);

/// Removes what it can. Links are removed, not followed, and other file systems are not entered.
void remove_tree(const std::filesystem::path& path);

}  // namespace dlaunch
