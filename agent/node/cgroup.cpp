#include "agent/node/cgroup.hpp"

#include <algorithm>
#include <climits>

#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Where a cgroup can be seen: a mount point, and the path from there.
struct CgroupPlace {
    std::filesystem::path mount;
    std::filesystem::path below;
};

/// Undoes the octal escapes of mountinfo. systemd's names have backslashes.
std::string unescape_mount_field(std::string_view field) {
    std::string text;
    while (!field.empty()) {
        const bool escaped = field.size() >= 4 && field.front() == '\\';
        text += escaped ? static_cast<char>((field[1] - '0') * 64 + (field[2] - '0') * 8 + (field[3] - '0')) : field[0];
        field.remove_prefix(escaped ? 4 : 1);
    }
    return text;
}

/// Nothing if the mount, which shows the tree from `top` down, does not hold that cgroup.
std::optional<CgroupPlace> place_in_mount(const std::filesystem::path& mount, const std::filesystem::path& top,
                                          const std::filesystem::path& cgroup) {
    const std::filesystem::path below = cgroup.lexically_relative(top);
    if (below.empty() || *below.begin() == "..") return std::nullopt;
    return CgroupPlace{mount, below == "." ? "" : below};
}

/// `controller` is empty for version 2.
std::optional<CgroupPlace> find_cgroup_place(std::string_view controller, const std::filesystem::path& cgroup,
                                             const std::filesystem::path& root) {
    auto place = place_in_mount(root / "sys/fs/cgroup" / controller, "/", cgroup);
    // The list of mounts can be long, and is seldom needed.
    if (place && is_file(place->mount / place->below / "cgroup.procs")) return place;
    // A line is ID PARENT DEVICE TOP MOUNT OPTIONS... - TYPE SOURCE CONTROLLERS. A later mount hides an earlier one.
    for (const std::string& line : split(read_file(root / "proc/self/mountinfo").value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ' ');
        if (fields.size() < 10 || fields[fields.size() - 3] != (controller.empty() ? "cgroup2" : "cgroup")) continue;
        if (!controller.empty() && std::ranges::count(split(fields.back(), ','), controller) == 0) continue;
        const std::filesystem::path mount = unescape_mount_field(fields[4]);
        if (auto found = place_in_mount(root / mount.relative_path(), unescape_mount_field(fields[3]), cgroup))
            place = std::move(found);
    }
    return place;
}

}  // namespace

Cgroup find_cgroup(std::string_view controller, const std::filesystem::path& root) {
    Cgroup cgroup;
    std::filesystem::path path = "/";
    // A line is NUMBER:CONTROLLERS:PATH. That of version 2 lists none, and has those that no other line has.
    for (const std::string& line : split(read_file(root / "proc/self/cgroup").value_or(""), '\n')) {
        const std::vector<std::string> fields = split(line, ':');
        if (fields.size() < 3 || cgroup.version_1) continue;
        cgroup.version_1 = std::ranges::count(split(fields[1], ','), controller) > 0;
        if (cgroup.version_1 || fields[1].empty()) path = line.substr(fields[0].size() + fields[1].size() + 2);
    }
    const auto place = find_cgroup_place(cgroup.version_1 ? controller : "", path, root);
    if (!place) return cgroup;
    for (path = place->below; !path.empty(); path = path.parent_path()) cgroup.folders.push_back(place->mount / path);
    cgroup.folders.push_back(place->mount);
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
