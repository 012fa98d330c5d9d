#include "agent/node/gpus.hpp"

#include <algorithm>
#include <set>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

constexpr const char* cuda_variable = "CUDA_VISIBLE_DEVICES";
constexpr const char* hip_variable = "HIP_VISIBLE_DEVICES";

/// CUDA stops at the first entry that names no device, so "-1" and Slurm's "NoDevFiles" mean none. Of an index it
/// reads the leading digits, so "0-3" is GPU 0.
std::vector<std::string> parse_visible_devices(std::string_view list) {
    std::vector<std::string> entries;
    for (const std::string& piece : split(list, ',')) {
        const std::string_view entry = trim(piece);
        const std::string_view index = entry.substr(0, entry.find_first_not_of("0123456789"));
        if (!parse_integer(index) && !entry.starts_with("GPU-") && !entry.starts_with("MIG-")) break;
        entries.emplace_back(index.empty() ? entry : index);
    }
    return entries;
}

/// Whether some of the list is lost on CUDA, other than by one of the usual ways to say "no more".
bool is_mistyped(std::string_view list, const std::vector<std::string>& entries) {
    std::vector<std::string> pieces = split(list, ',');
    while (!pieces.empty() && trim(pieces.back()).empty()) pieces.pop_back();
    for (std::size_t index = 0; index < pieces.size(); ++index) {
        const std::string_view piece = trim(pieces[index]);
        if (index == entries.size()) {
            const std::string word = lower_case(piece);
            return !parse_integer(word) && word != "nodevfiles" && word != "none" && word != "void";
        }
        if (piece != entries[index]) return true;
    }
    return false;
}

/// HIP's indices count within ROCR's list, so only the innermost variable that is set may be narrowed.
/// HIP also reads CUDA's variable, but prefers its own.
Environment::const_iterator granting_variable(const Environment& environment, bool has_nvidia_gpus) {
    for (const char* name : {has_nvidia_gpus ? cuda_variable : hip_variable,
                             has_nvidia_gpus ? hip_variable : cuda_variable, "ROCR_VISIBLE_DEVICES"}) {
        if (const auto found = environment.find(name); found != environment.end()) return found;
    }
    return environment.end();
}

/// By default CUDA puts the fastest first, which is PCI order only among equals.
bool indices_follow_pci(const Environment& environment, const std::vector<Gpu>& gpus) {
    std::set<std::string> models;
    for (const Gpu& gpu : gpus) {
        if (!gpu.lost) models.insert(gpu.model);
    }
    return models.size() <= 1 || lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID";
}

Gpu find_device(const std::string& entry, const std::vector<Gpu>& gpus, bool in_pci_order) {
    if (const auto index = parse_integer(entry)) {
        if (*index >= std::ssize(gpus)) return {};
        const Gpu& gpu = gpus[static_cast<std::size_t>(*index)];
        return in_pci_order ? gpu : Gpu{.lost = gpu.lost};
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

GpuGrant grant_everything(const GpuInventory& inventory, bool in_pci_order) {
    // Indices and names cannot be mixed in one list. Slices have only names, and unequal GPUs no sure indices.
    const auto has_slices = [](const Gpu& gpu) { return !gpu.mig_slices.empty(); };
    const auto has_name = [](const Gpu& gpu) { return gpu.lost || !gpu.uuid.empty(); };
    const bool by_name = (!in_pci_order || std::ranges::any_of(inventory.gpus, has_slices)) &&
                         std::ranges::all_of(inventory.gpus, has_name);

    GpuGrant grant{.source = inventory.source, .narrowed = by_name};
    for (const Gpu& gpu : inventory.gpus) {
        for (const std::string& slice : gpu.mig_slices) grant.gpus.push_back({slice, gpu});
        if (!has_slices(gpu))
            grant.gpus.push_back({by_name && !gpu.uuid.empty() ? gpu.uuid : std::to_string(grant.gpus.size()), gpu});
    }
    return grant;
}

}  // namespace

std::string list_entries(const std::vector<GrantedGpu>& gpus) {
    std::vector<std::string> entries;
    entries.reserve(gpus.size());
    for (const GrantedGpu& gpu : gpus) entries.push_back(gpu.entry);
    return join(entries, ",");
}

bool may_have_gpus(const Environment& environment) {
    const auto variable = granting_variable(environment, true);
    return variable == environment.end() || !parse_visible_devices(variable->second).empty();
}

GpuGrant find_grant(const Environment& environment, const GpuInventory& inventory) {
    const bool in_pci_order = indices_follow_pci(environment, inventory.gpus);
    const auto variable = granting_variable(environment, !inventory.gpus.empty());
    if (variable == environment.end()) return grant_everything(inventory, in_pci_order);

    GpuGrant grant{.source = variable->first, .variables = {variable->first}};
    // Where both hold the same list, either may be the one that the program reads.
    if (lookup(environment, cuda_variable) == variable->second &&
        lookup(environment, hip_variable) == variable->second) {
        grant.variables = {cuda_variable, hip_variable};
    }
    const std::vector<std::string> entries = parse_visible_devices(variable->second);
    for (const std::string& entry : entries) {
        grant.gpus.push_back({entry, find_device(entry, inventory.gpus, in_pci_order)});
    }
    if (is_mistyped(variable->second, entries)) {
        grant.mistyped = fmt::format("{} is {}, which means {}", variable->first, quote(variable->second),
                                     entries.empty() ? "no GPU" : "only GPU " + printable(join(entries, ",")));
    }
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
            reject_input(
                "--include or --exclude leaves slot {} of {}, which has only {} for this job; name lower slots{}",
                position, this_host(), count_of(count, "GPU"),
                grant.source.ends_with("_VISIBLE_DEVICES")
                    ? fmt::format(", which count from 0 within {}={}, or choose with only one of the two", grant.source,
                                  printable(list_entries(all)))
                    : "");
        }
        // Where no GPU can be seen, the positions are passed on as the indices that they would be.
        grant.gpus.push_back(count > 0 ? all[static_cast<std::size_t>(position)]
                                       : GrantedGpu{std::to_string(position)});
    }
    return grant;
}

}  // namespace dlaunch
