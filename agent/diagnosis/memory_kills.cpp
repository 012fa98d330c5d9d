#include "agent/diagnosis/memory_kills.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {

MemoryKills::MemoryKills(const std::filesystem::path& root) {
    std::filesystem::path path;
    for (const std::string& line : split(read_file(root / "proc/self/cgroup").value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ':');
        if (fields.size() < 3 || version_1_) continue;
        version_1_ = std::ranges::count(split(fields[1], ','), "memory") > 0;
        if (version_1_ || fields[1].empty()) path = line.substr(fields[0].size() + fields[1].size() + 2);
    }
    mount_ = root / (version_1_ ? "sys/fs/cgroup/memory" : "sys/fs/cgroup");
    // The controller may be enabled only further up, and a container sees only its own part of the tree.
    for (group_ = path.relative_path(); !(before_ = count()) && !group_.empty();) group_ = group_.parent_path();
}

std::optional<std::int64_t> MemoryKills::count() const {
    const std::vector<std::string> fields =
        words(read_file(mount_ / group_ / (version_1_ ? "memory.oom_control" : "memory.events")).value_or(""));
    const auto name = std::ranges::find(fields, "oom_kill");
    return fields.end() - name < 2 ? std::nullopt : parse_integer(name[1]);
}

std::optional<std::int64_t> MemoryKills::limit() const {
    constexpr std::int64_t unlimited = std::int64_t{1} << 60U;
    std::int64_t least = unlimited;
    for (std::filesystem::path group = group_;; group = group.parent_path()) {
        const auto text = read_file(mount_ / group / (version_1_ ? "memory.limit_in_bytes" : "memory.max"));
        least = std::min(least, parse_integer(trim(text.value_or(""))).value_or(unlimited));
        if (group.empty()) break;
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

}  // namespace dlaunch
