#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace dlaunch {

/// This process's cgroup for one controller.
struct Cgroup {
    bool version_1 = false;
    /// Its folder, and then each one above it up to the mount. A limit in any of them applies. Some may not exist.
    /// There are none if the process has left the part of the tree that its namespace shows.
    std::vector<std::filesystem::path> folders;
};

/// `root` is where /proc and /sys are found.
[[nodiscard]] Cgroup find_cgroup(std::string_view controller, const std::filesystem::path& root);

/// The whole CPUs that this process's quota of CPU time is worth, and at least one. Empty without a quota.
[[nodiscard]] std::optional<int> cpu_quota(const std::filesystem::path& root);

}  // namespace dlaunch
