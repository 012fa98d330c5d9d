#include "launcher/plan/node_choice.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <tuple>

namespace dlaunch {
namespace {

/// The best first. In a node that only has a step of the user's, the scheduler finds the room or waits for it.
enum class Room { empty, enough, uncounted, beside_step, unknown, full, too_small };

struct Tenant {
    const Claim* claim = nullptr;
    const NodeClaim* part = nullptr;
};

struct NodeLoad {
    std::vector<Tenant> tenants;
    std::optional<int> granted;
    /// Empty until some tenant's agent has listed them.
    std::vector<std::string> granted_entries;
    int taken = 0;
    Room room = Room::empty;
};

/// An agent's claim counts only if no launcher on this host has made one for the same job.
std::map<std::string, std::vector<Tenant>> tenants_by_host(const std::vector<Claim>& claims) {
    std::set<std::string> launched;
    for (const Claim& claim : claims) {
        if (claim.devices.empty()) launched.insert(claim.job);
    }
    std::map<std::string, std::vector<Tenant>> tenants;
    std::set<std::pair<std::string, std::vector<std::string>>> counted;  // Tasks of one job repeat its claim.
    for (const Claim& claim : claims) {
        const bool is_agents = !claim.devices.empty();
        if (is_agents && (launched.contains(claim.job) || !counted.emplace(claim.job, claim.devices).second)) continue;
        for (const NodeClaim& part : claim.nodes) tenants[part.host].push_back({&claim, &part});
    }
    return tenants;
}

NodeLoad measure_load(const NodeOption& option, std::vector<Tenant> tenants) {
    NodeLoad load{.tenants = std::move(tenants), .granted = option.granted};
    // A job from which the GPUs are hidden has seen none.
    const auto has_looked = [](const Tenant& tenant) { return tenant.part->use && tenant.part->gpus != 0; };
    for (const Tenant& tenant : load.tenants) {
        const std::optional<GpuUse>& use = tenant.part->use;
        if (!use || !has_looked(tenant) || use->granted.size() < load.granted_entries.size()) continue;
        load.granted_entries = use->granted;
        load.granted = std::max(option.granted.value_or(0), static_cast<int>(use->granted.size()));
    }
    // A site may have GPUs that its scheduler does not count.
    if (load.granted == 0 && std::ranges::none_of(load.tenants, has_looked)) load.granted.reset();

    constexpr int all_of_unknown = 4096;
    const int all = load.granted.value_or(all_of_unknown);
    for (const Tenant& tenant : load.tenants) {
        const std::optional<GpuUse>& use = tenant.part->use;
        load.taken += use ? static_cast<int>(use->taken.size()) : std::min(tenant.part->gpus.value_or(all), all);
    }
    return load;
}

bool are_chosen_gpus_taken(const NodeOption& option, const NodeLoad& load) {
    std::set<std::string> wanted{option.entries.begin(), option.entries.end()};
    for (const int position : option.positions) {
        if (position < std::ssize(load.granted_entries))
            wanted.insert(load.granted_entries[static_cast<std::size_t>(position)]);
    }
    return std::ranges::any_of(load.tenants, [&](const Tenant& tenant) {
        const std::optional<GpuUse>& use = tenant.part->use;
        return use && std::ranges::any_of(use->taken, [&](const std::string& gpu) { return wanted.contains(gpu); });
    });
}

Room find_room(const NodeOption& option, const NodeLoad& load, bool oversubscribe) {
    const auto any_tenant = [&](auto holds) {
        return std::ranges::any_of(load.tenants, [&](const Tenant& tenant) { return holds(*tenant.part); });
    };
    if (load.granted > 0 && option.gpus > load.granted && !oversubscribe) return Room::too_small;
    if (load.tenants.empty()) return option.has_step ? Room::beside_step : Room::empty;

    // Jobs without GPUs take a node each, and are not in the way of jobs with them.
    const auto wants_gpus = [](const NodeClaim& part) { return part.gpus != 0; };
    if (load.granted == 0 || (option.gpus == 0 && any_tenant(std::not_fn(wants_gpus)))) return Room::full;
    if (!any_tenant(wants_gpus)) return Room::enough;
    if (!load.granted) return Room::unknown;
    if (option.gpus == 0) return Room::enough;

    // Where the user has chosen, it matters which GPUs are taken, and only an agent can tell.
    const auto is_unplaced = [&](const NodeClaim& part) {
        return !part.use && wants_gpus(part) && (part.chosen || option.is_chosen());
    };
    if (any_tenant(is_unplaced)) return Room::unknown;
    if (option.is_chosen()) return are_chosen_gpus_taken(option, load) ? Room::full : Room::enough;
    const int granted = load.granted.value_or(0);
    return load.taken + std::min(option.gpus.value_or(granted), granted) <= granted ? Room::enough : Room::full;
}

bool lacks_gpus(const NodeOption& option, const NodeLoad& load) {
    return (load.granted ? load.granted : option.granted) == 0;
}

/// Demotes the nodes that may serve the job worse than the first ones, which it would have had alone.
void weigh_moves(const NodeRequest& request, std::vector<NodeLoad>& loads) {
    const bool has_gpus = std::ranges::any_of(std::span{loads}.first(request.most),
                                              [](const NodeLoad& load) { return load.granted > 0; });
    for (std::size_t node = request.most; node < loads.size(); ++node) {
        const NodeOption& option = request.options[node];
        if (option.gpus == 0) continue;
        if (has_gpus && lacks_gpus(option, loads[node])) {
            loads[node].room = Room::too_small;
        } else if (request.only_agents_count && loads[node].room <= Room::enough && !loads[node].granted) {
            loads[node].room = Room::uncounted;
        }
    }
}

std::vector<std::string> list_holders(const std::vector<NodeLoad>& loads) {
    std::set<std::string> jobs;
    std::vector<std::string> holders;
    for (const NodeLoad& load : loads) {
        for (const Tenant& tenant : load.tenants) {
            if (load.room >= Room::unknown && jobs.insert(tenant.claim->job).second)
                holders.push_back(tenant.claim->holder);
        }
    }
    return holders;
}

}  // namespace

NodeChoice choose_nodes(const NodeRequest& request, const std::vector<Claim>& claims) {
    std::map<std::string, std::vector<Tenant>> tenants = tenants_by_host(claims);
    std::vector<NodeLoad> loads;
    NodeChoice choice;
    for (const NodeOption& option : request.options) {
        NodeLoad& load = loads.emplace_back(measure_load(option, tenants[option.host]));
        load.room = find_room(option, load, request.oversubscribe);
        choice.nodes.push_back(choice.nodes.size());
    }
    weigh_moves(request, loads);
    const auto count_up_to = [&](Room worst) {
        return static_cast<std::size_t>(
            std::ranges::count_if(loads, [&](const NodeLoad& load) { return load.room <= worst; }));
    };
    choice.with_room = count_up_to(Room::beside_step);
    if (choice.with_room < request.least) {
        choice.fit = count_up_to(Room::full) < request.least ? NodeChoice::Fit::impossible : NodeChoice::Fit::later;
        choice.holders = list_holders(loads);
    }
    choice.is_provisional = choice.with_room < request.most && count_up_to(Room::unknown) > choice.with_room;

    std::ranges::sort(choice.nodes, {}, [&](std::size_t node) {
        return std::tuple{loads[node].room, loads[node].taken, loads[node].tenants.size(), node};
    });
    choice.nodes.resize(choice.fit == NodeChoice::Fit::now ? std::min(choice.with_room, request.most) : request.most);
    std::ranges::sort(choice.nodes);

    for (const std::size_t node : choice.nodes) {
        const NodeLoad& load = loads[node];
        const std::optional<int>& gpus = request.options[node].gpus;
        choice.has_company |= !load.tenants.empty();
        choice.beside_step |= load.room == Room::beside_step;
        choice.without_gpus |= gpus == 0 || load.granted == 0;
        choice.leaves_gpus |= gpus && load.granted != 0 && (!load.granted || gpus < load.granted);
    }
    for (std::size_t node = 0; node < request.most; ++node) {
        const NodeOption& option = request.options[node];
        if (option.gpus == 0 || std::ranges::binary_search(choice.nodes, node)) continue;
        if (!lacks_gpus(option, loads[node])) choice.left_gpu_node = node;
        choice.is_provisional |= request.only_agents_count && loads[node].room == Room::unknown;
    }
    return choice;
}

}  // namespace dlaunch
