#pragma once

#include <filesystem>

#include "common/os/descriptor.hpp"

namespace dlaunch {

/// An empty file that has no name, and so goes with its last descriptor. It is in memory, or before Linux 3.17 in /tmp.
[[nodiscard]] UniqueFd make_unnamed_file();

/// Whether a link in /proc/PID/fd is to such a file. It does not touch the file, whose file system may hang.
[[nodiscard]] bool links_to_unnamed_file(const std::filesystem::path& link);

}  // namespace dlaunch
