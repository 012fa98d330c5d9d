#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "agent/node/cgroup.hpp"
#include "common/protocol/failure_evidence.hpp"

namespace dlaunch {

/// The kernel's count of the processes that it has killed for memory in this process's cgroup, of version 1 or 2.
class MemoryKills {
public:
    /// Counts from now. `root` is where /proc and /sys are found.
    explicit MemoryKills(const std::filesystem::path& root = "/");

    /// Adds what the count says about a rank's death. `killed`: it died of SIGKILL, or a child of it seems to have.
    void explain(bool killed, RankEvidence& evidence) const;

private:
    [[nodiscard]] std::optional<std::int64_t> count() const;
    [[nodiscard]] std::optional<std::int64_t> limit() const;

    /// Without the folders below the first that has a count.
    Cgroup cgroup_;
    std::optional<std::int64_t> before_;
};

/// Whether a kill for memory takes every process of the cgroup, as Kubernetes arranges under version 2.
[[nodiscard]] bool memory_kill_takes_all(const std::filesystem::path& root = "/");

}  // namespace dlaunch
