#include "agent/gpus.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/descriptor.hpp"
#include "common/failure.hpp"
#include "common/folder.hpp"
#include "common/socket.hpp"

namespace dlaunch {
namespace {

/// CUDA stops at the first entry that names no device, so "-1" and Slurm's "NoDevFiles" mean none.
std::vector<std::string> parse_visible_devices(std::string_view list) {
    std::vector<std::string> entries;
    for (const std::string& piece : split(list, ',')) {
        const std::string_view entry = trim(piece);
        if (parse_integer(entry).value_or(-1) < 0 && !entry.starts_with("GPU-") && !entry.starts_with("MIG-")) break;
        entries.emplace_back(entry);
    }
    return entries;
}

/// /proc lists all of the host's GPUs, also those that a container or a cgroup withholds.
bool may_open(const std::string& root, const std::string& information) {
    constexpr std::string_view label = "Device Minor:";
    const std::vector<std::string> lines = split(information, '\n');
    const auto line = std::ranges::find_if(lines, [&](const std::string& text) { return text.starts_with(label); });
    return line != lines.end() &&
           ::access(cat(root, "/dev/nvidia", trim(line->substr(label.size()))).c_str(), R_OK | W_OK) == 0;
}

}  // namespace

GpuGrant find_gpus(const Environment& environment, const std::string& root) {
    if (const auto visible = environment.find("CUDA_VISIBLE_DEVICES"); visible != environment.end()) {
        return {parse_visible_devices(visible->second), visible->first};
    }
    GpuGrant grant{{}, "/proc/driver/nvidia"};
    const std::string folder = root + "/proc/driver/nvidia/gpus";
    for (const std::string& bus_id : list_folder(folder)) {
        if (may_open(root, read_file(cat(folder, '/', bus_id, "/information")).value_or(""))) {
            grant.entries.push_back(cat(grant.entries.size()));
        }
    }
    return grant;
}

GpuGrant take_share(GpuGrant grant, const GpuShare& share) {
    if (!share.positions.empty()) {
        GpuGrant chosen{{}, grant.source, true};
        for (const int position : share.positions) {
            if (!grant.entries.empty() && position >= std::ssize(grant.entries)) {
                reject_input("--include or --exclude leaves slot ", position, " of ", this_host(), ", which has only ",
                             count_of(std::ssize(grant.entries), "GPU"), " for this job; name lower slots");
            }
            // Where no GPU can be seen, the positions are passed on as the indices that they would be.
            chosen.entries.push_back(grant.entries.empty() ? cat(position)
                                                           : grant.entries[static_cast<std::size_t>(position)]);
        }
        return grant.entries.empty() && grant.source == "CUDA_VISIBLE_DEVICES" ? grant : chosen;
    }
    if (share.count == 1 || grant.entries.empty()) return grant;
    // Rounding up gives any spare GPU to the earlier agents.
    const auto boundary = [&](int index) {
        return grant.entries.begin() + (std::ssize(grant.entries) * index + share.count - 1) / share.count;
    };
    return {{boundary(share.index), boundary(share.index + 1)}, grant.source, true};
}

}  // namespace dlaunch
