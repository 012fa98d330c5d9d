#include "agent/gpus.hpp"

#include <algorithm>

#include "common/failure.hpp"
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

/// HIP's indices count within ROCR's list, so only the innermost variable that is set may be narrowed.
Environment::const_iterator granting_variable(const Environment& environment) {
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
        if (const auto found = environment.find(name); found != environment.end()) return found;
    }
    return environment.end();
}

Gpu find_device(const std::string& entry, const std::vector<Gpu>& gpus, bool indices_follow_pci) {
    if (const auto index = parse_integer(entry)) {
        return indices_follow_pci && *index < std::ssize(gpus) ? gpus[static_cast<std::size_t>(*index)] : Gpu{};
    }
    const auto is_named = [&](const Gpu& gpu) {
        // Older drivers name a slice MIG-GPU-.../1/0.
        return gpu.uuid.starts_with(entry) || std::ranges::count(gpu.mig_slices, entry) > 0 ||
               (!gpu.uuid.empty() && entry.starts_with("MIG-" + gpu.uuid));
    };
    if (std::ranges::count_if(gpus, is_named) == 1) return *std::ranges::find_if(gpus, is_named);
    // A GPU that is lost no longer tells its UUID.
    return {.lost = std::ranges::any_of(gpus, [](const Gpu& gpu) { return gpu.lost && gpu.uuid.empty(); })};
}

std::vector<std::string> entries_for(const std::vector<Gpu>& gpus) {
    // Indices and names cannot be mixed in one list, and slices have only names.
    const bool by_name = std::ranges::any_of(gpus, [](const Gpu& gpu) { return !gpu.mig_slices.empty(); });
    std::vector<std::string> entries;
    for (const Gpu& gpu : gpus) {
        extend(entries,
               gpu.mig_slices.empty() ? std::vector{by_name ? gpu.uuid : cat(entries.size())} : gpu.mig_slices);
    }
    return entries;
}

}  // namespace

bool may_have_gpus(const Environment& environment) {
    const auto variable = granting_variable(environment);
    return variable == environment.end() || !parse_visible_devices(variable->second).empty();
}

GpuGrant find_grant(const Environment& environment, const GpuInventory& inventory) {
    GpuGrant grant{.source = inventory.source};
    std::vector<std::string> entries = entries_for(inventory.gpus);
    if (const auto variable = granting_variable(environment); variable != environment.end()) {
        entries = parse_visible_devices(variable->second);
        grant.source = variable->first;
        grant.variables = {variable->first};
        // HIP would prefer its own twin of the list to a narrowed CUDA_VISIBLE_DEVICES.
        if (lookup(environment, "HIP_VISIBLE_DEVICES") == variable->second)
            grant.variables.emplace_back("HIP_VISIBLE_DEVICES");
    }
    // By default CUDA puts the fastest first, which is PCI order only among equals.
    const auto is_usual = [&](const Gpu& gpu) {
        return gpu.lost || inventory.gpus.front().lost || gpu.model == inventory.gpus.front().model;
    };
    const bool indices_follow_pci =
        lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID" || std::ranges::all_of(inventory.gpus, is_usual);
    for (const std::string& entry : entries)
        grant.gpus.push_back({entry, find_device(entry, inventory.gpus, indices_follow_pci)});
    return grant;
}

GpuGrant take_share(GpuGrant grant, const GpuShare& share) {
    const std::vector<GrantedGpu> all = grant.gpus;
    std::vector<int> positions = share.positions;
    const int count = static_cast<int>(all.size());
    if (positions.empty() && share.count > 1 && count > 0) {
        // Rounding up gives any spare GPU to the earlier agents. With too few, some get the same, which a check
        // reports.
        const auto boundary = [&](int index) { return (count * index + share.count - 1) / share.count; };
        if (count < share.count) positions = {share.index % count};
        for (int position = boundary(share.index); count >= share.count && position < boundary(share.index + 1);
             ++position)
            positions.push_back(position);
    }
    // An empty variable is a grant of nothing, which must not be widened.
    if (positions.empty() || (all.empty() && grant.source.ends_with("_VISIBLE_DEVICES"))) return grant;

    grant.gpus.clear();
    grant.narrowed = true;
    for (const int position : positions) {
        if (count > 0 && position >= count) {
            reject_input("--include or --exclude leaves slot ", position, " of ", this_host(), ", which has only ",
                         count_of(count, "GPU"), " for this job; name lower slots");
        }
        // Where no GPU can be seen, the positions are passed on as the indices that they would be.
        grant.gpus.push_back(count > 0 ? all[static_cast<std::size_t>(position)] : GrantedGpu{cat(position)});
    }
    return grant;
}

}  // namespace dlaunch
