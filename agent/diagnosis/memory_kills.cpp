#include "agent/diagnosis/memory_kills.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {

MemoryKills::MemoryKills(const std::filesystem::path& root) : cgroup_{find_cgroup("memory", root)} {
    // The controller may be enabled only further up.
    while (!(before_ = count()) && cgroup_.folders.size() > 1) cgroup_.folders.erase(cgroup_.folders.begin());
}

std::optional<std::int64_t> MemoryKills::count() const {
    if (cgroup_.folders.empty()) return std::nullopt;
    const std::vector<std::string> fields = words(
        read_file(cgroup_.folders.front() / (cgroup_.version_1 ? "memory.oom_control" : "memory.events")).value_or(""));
    const auto name = std::ranges::find(fields, "oom_kill");
    return fields.end() - name < 2 ? std::nullopt : parse_integer(name[1]);
}

std::optional<std::int64_t> MemoryKills::limit() const {
    constexpr std::int64_t unlimited = std::int64_t{1} << 60U;
    std::int64_t least = unlimited;
    for (const std::filesystem::path& folder : cgroup_.folders) {
        const auto text = read_file(folder / (cgroup_.version_1 ? "memory.limit_in_bytes" : "memory.max"));
        least = std::min(least, parse_integer(trim(text.value_or(""))).value_or(unlimited));
    }
    return least < unlimited ? std::optional{least} : std::nullopt;
}

void MemoryKills::explain(bool killed, RankEvidence& evidence) const {
    const auto now = count();
    if (!now || !before_) return;
    if (*now == *before_) {
        if (killed) evidence.memory = "not for lack of memory: its cgroup counts no such kill";
        return;
    }
    const auto bytes = limit();
    evidence.out_of_memory = killed;
    evidence.memory = fmt::format(
        "{}the kernel killed {}{} in its cgroup{}; ask for more (Slurm: --mem), or use fewer data loader workers",
        killed ? "out of memory: " : "perhaps for lack of memory: ", *now - *before_,
        *now - *before_ == 1 ? " process" : " processes",
        bytes ? fmt::format(", whose limit is {} MiB", *bytes / (1 << 20)) : "");
}

bool memory_kill_takes_all(const std::filesystem::path& root) {
    return std::ranges::any_of(find_cgroup("memory", root).folders, [](const std::filesystem::path& folder) {
        return read_file(folder / "memory.oom.group") == "1\n";
    });
}

}  // namespace dlaunch
