#include "agent/node/cgroup.hpp"

#include <algorithm>
#include <climits>

#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {

Cgroup find_cgroup(std::string_view controller, const std::filesystem::path& root) {
    Cgroup cgroup;
    std::filesystem::path path;
    // A line is NUMBER:CONTROLLERS:PATH. That of version 2 lists none, and has those that no other line has.
    for (const std::string& line : split(read_file(root / "proc/self/cgroup").value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ':');
        if (fields.size() < 3 || cgroup.version_1) continue;
        cgroup.version_1 = std::ranges::count(split(fields[1], ','), controller) > 0;
        if (cgroup.version_1 || fields[1].empty()) path = line.substr(fields[0].size() + fields[1].size() + 2);
    }
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (cgroup.version_1 ? controller : "");
    for (path = path.relative_path(); !path.empty(); path = path.parent_path()) cgroup.folders.push_back(mount / path);
    cgroup.folders.push_back(mount);
    return cgroup;
}

std::optional<int> cpu_quota(const std::filesystem::path& root) {
    const Cgroup cgroup = find_cgroup("cpu", root);
    std::optional<int> least;
    for (const std::filesystem::path& folder : cgroup.folders) {
        const auto read = [&](const char* name) { return read_file(folder / name).value_or(""); };
        const std::vector<std::string> fields =
            words(cgroup.version_1 ? read("cpu.cfs_quota_us") + ' ' + read("cpu.cfs_period_us") : read("cpu.max"));
        if (fields.size() != 2) continue;
        const std::int64_t quota = parse_integer(fields[0]).value_or(-1);  // No quota is -1, or "max".
        const std::int64_t period = parse_integer(fields[1]).value_or(0);
        if (quota > 0 && period > 0)
            least = static_cast<int>(std::clamp<std::int64_t>(quota / period, 1, least.value_or(INT_MAX)));
    }
    return least;
}

}  // namespace dlaunch
