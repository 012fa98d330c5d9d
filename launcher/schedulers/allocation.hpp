#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/host.hpp"

namespace dlaunch {

struct Scheduler;

/// The nodes that a scheduler has granted.
struct Allocation {
    /// The scheduler that granted them, which `find_allocation` fills in.
    const Scheduler* scheduler = nullptr;
    /// The variable that listed them.
    std::string evidence;
    std::vector<Host> hosts;
    /// Which of them this process is on.
    std::optional<int> own_node;
    /// This process has the job's CPUs and GPUs on its own node. The shell that salloc gives does not.
    bool holds_own_node = true;
};

/// An allocation of these hosts in first-seen order. `scheduler_index` is each one's first position.
[[nodiscard]] Allocation allocation_of(std::string evidence, const std::vector<std::string>& names,
                                       const std::string& own_host);

/// The first word of each line that has one, in the file that `variable` names.
[[nodiscard]] std::vector<std::string> read_first_column(const std::filesystem::path& path, std::string_view variable);

}  // namespace dlaunch
