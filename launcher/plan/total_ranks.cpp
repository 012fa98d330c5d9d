#include "launcher/plan/total_ranks.hpp"

#include <algorithm>
#include <functional>
#include <span>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

using RankCounts = std::vector<int>;

/// Gives each node up to its limit before the next gets any. Returns the ranks that are left.
int fill_in_order(int ranks, const RankCounts& limits, RankCounts& counts) {
    for (std::size_t node = 0; node < counts.size(); ++node) {
        counts[node] = std::min(ranks, limits[node]);
        ranks -= counts[node];
    }
    return ranks;
}

/// Adds one rank to each node in turn, while it is below its limit. Returns the ranks that are left.
int add_in_turn(int ranks, const RankCounts& limits, RankCounts& counts) {
    for (int before = 0; ranks > 0 && ranks != before;) {
        before = ranks;
        for (std::size_t node = 0; node < counts.size() && ranks > 0; ++node) {
            if (counts[node] >= limits[node]) continue;
            ++counts[node];
            --ranks;
        }
    }
    return ranks;
}

bool are_all_equal(const RankCounts& counts) {
    return std::ranges::count(counts, counts.front()) == std::ssize(counts);
}

std::string name_hosts(std::span<const Host> hosts) {
    const std::string names = list_some(names_of({hosts.begin(), hosts.end()}));
    return fmt::format("{} ({})", count_of(std::ssize(hosts), "host"), names);
}

/// Counts by -N, which beats the hosts' slots as --nproc-per-node always has.
RankCounts count_by_option(const Options& options, int total, int nodes) {
    RankCounts counts(static_cast<std::size_t>(nodes));
    fill_in_order(total, RankCounts(counts.size(), options.spec.ranks.given), counts);
    return counts;
}

/// Fills the slots in order, as mpirun does, or evenly if --nnodes wants ranks on every host.
/// A host without slots has one at first, and then such hosts share what is left.
RankCounts count_by_slots(const Options& options, int total, std::span<const Host> hosts) {
    RankCounts first_limits;
    RankCounts limits;
    for (const Host& host : hosts) {
        first_limits.push_back(options.nnodes ? 1 : host.slots.value_or(1));
        limits.push_back(host.slots.value_or(most_ranks_per_member));
    }
    RankCounts counts(hosts.size());
    int left = add_in_turn(fill_in_order(total, first_limits, counts), limits, counts);
    if (options.spec.binding.oversubscribe)
        left = add_in_turn(left, RankCounts(hosts.size(), most_ranks_per_member), counts);
    if (left == 0) return counts;
    if (total > std::ssize(hosts) * most_ranks_per_member) {
        reject_input("-n {} is too many for {}, since a node runs at most {} ranks; add hosts", total,
                     name_hosts(hosts), most_ranks_per_member);
    }
    reject_input("-n {} is more than the {} of {}; lower it, add hosts or slots, or add --oversubscribe", total,
                 count_of(total - left, "slot"), name_hosts(hosts));
}

/// The ranks of each host that gets any. Those are always the first hosts.
RankCounts count_for_hosts(const Options& options, int total, std::span<const Host> hosts) {
    if (const auto nodes = options.nodes_for_total()) {
        if (*nodes <= std::ssize(hosts)) return count_by_option(options, total, *nodes);
        reject_input(
            "-n {} with {} on each node needs {} nodes, but there {} only {}; add hosts with -H or --hostfile, or "
            "change a count. As in mpirun, -N counts a node's ranks, and --nnodes the nodes",
            total, count_of(options.spec.ranks.given, "rank"), *nodes, hosts.size() == 1 ? "is" : "are",
            name_hosts(hosts));
    }
    RankCounts counts = count_by_slots(options, total, hosts);
    std::erase(counts, 0);
    return counts;
}

void refuse_uneven_with_spares(const Options& options, int total, const RankCounts& counts) {
    if (options.spec.recovery.spares == 0 || are_all_equal(counts)) return;
    reject_input(
        "-n {} gives the nodes different numbers of ranks, so a spare could not stand in for each; make it a multiple "
        "of the nodes, or leave out --spares",
        total);
}

/// Warns where dlaunch had to choose: nothing said what the hosts hold, and they cannot all get the same.
void warn_of_uneven_share(int total, std::span<const Host> hosts, const RankCounts& counts,
                          std::vector<std::string>& warnings) {
    const auto has_slots = [](const Host& host) { return host.slots.has_value(); };
    if (std::ranges::any_of(hosts, has_slots) || total % std::ssize(hosts) == 0) return;
    const auto larger = total % std::ssize(hosts);
    warnings.push_back(fmt::format(
        "-n {} does not divide among {}, so {} {} and the rest {}; -N says how many ranks fill a node", total,
        count_of(std::ssize(hosts), "node"), larger == 1 ? "the first gets" : fmt::format("the first {} get", larger),
        counts.front(), total / std::ssize(hosts)));
}

}  // namespace

int deal_to_hosts(const Options& options, std::vector<Host>& hosts, std::vector<std::string>& warnings) {
    const int total = options.total_ranks.value_or(1);
    const int spares = options.spec.recovery.spares;
    const auto usable = static_cast<std::size_t>(options.nnodes.value_or(static_cast<int>(hosts.size()) - spares));
    const std::span<const Host> first = std::span{hosts}.first(usable);
    const RankCounts counts = count_for_hosts(options, total, first);
    refuse_uneven_with_spares(options, total, counts);
    if (!options.nproc_given) warn_of_uneven_share(total, first, counts, warnings);

    const bool is_even = are_all_equal(counts);
    const auto can_stand_in = [&](const Host& host) {
        return is_even && (options.nproc_given || options.spec.binding.oversubscribe ||
                           host.slots.value_or(counts.front()) >= counts.front());
    };
    const auto members = std::ssize(counts);
    hosts.erase(std::remove_if(hosts.begin() + members, hosts.end(), std::not_fn(can_stand_in)), hosts.end());
    if (std::ssize(hosts) < members + spares) {
        reject_input("--spares is {}, but too few other hosts have the {} that -n {} gives a node; add some", spares,
                     count_of(counts.front(), "slot"), total);
    }
    for (std::size_t node = 0; node < hosts.size(); ++node)
        hosts[node].slots = counts[std::min(node, counts.size() - 1)];
    return static_cast<int>(members);
}

void deal_to_peer(const Options& options, Plan& plan) {
    AgentSpec& spec = plan.spec;
    const int total = options.total_ranks.value_or(1);
    if (spec.task) {
        if (total == spec.members) return;
        reject_input("-n is {}, but each of the {} is one rank, since a node has several; leave -n out, or start {}",
                     total, count_of(spec.members, "task"), count_of(total, "task"));
    }
    const std::optional<int> needed = options.nodes_for_total();
    if (needed.value_or(std::min(total, spec.members)) != spec.members) {
        reject_input(
            "-n {} is for {}{}, but the job has {}, with one dlaunch on each; change -n or -N, or else the nodes that "
            "are started and --nnodes",
            total, needed ? "" : "at most ", count_of(needed.value_or(total), "node"), spec.members);
    }
    std::vector<Host> hosts(static_cast<std::size_t>(spec.members), {.name = "a peer"});
    const RankCounts counts = count_for_hosts(options, total, hosts);
    if (!are_all_equal(counts) && (!spec.node_rank || spec.recovery.spares > 0)) {
        reject_input(
            "-n {} gives the nodes different numbers of ranks, and {}; make it a multiple of the nodes, or give each "
            "peer its own --nproc-per-node in its place",
            total, spec.recovery.spares > 0 ? "a spare could not stand in for each" : "this peer has no node rank");
    }
    if (!needed && speaks_for_tasks(spec)) warn_of_uneven_share(total, hosts, counts, plan.warnings);
    const auto ranks_of = [&](std::size_t node) { return counts[std::min(node, counts.size() - 1)]; };
    spec.ranks = {RankCount::Rule::given, ranks_of(static_cast<std::size_t>(spec.node_rank.value_or(0))), "from -n"};
    for (std::size_t node = 0; node < plan.nodes.size(); ++node) plan.nodes[node].ranks = ranks_of(node);
}

}  // namespace dlaunch
