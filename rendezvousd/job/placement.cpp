#include "rendezvousd/job/placement.hpp"

#include <algorithm>
#include <map>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// A Round goes to every agent, so it must not grow with their number.
constexpr std::size_t most_runs = 256;

/// An agent is a node of its own, whatever its host. Tasks share a node with the others of their host.
std::vector<int> node_ranks(const std::vector<const Member*>& members) {
    std::map<std::pair<std::optional<int>, std::string>, int> task_nodes;
    std::vector<int> nodes;
    for (const Member* member : members) {
        const int next = static_cast<int>(member->task ? task_nodes.size() : nodes.size());
        nodes.push_back(member->task ? task_nodes.try_emplace({member->node_rank, member->host}, next).first->second
                                     : next);
    }
    return nodes;
}

}  // namespace

std::vector<Placement> place_ranks(const std::vector<const Member*>& members) {
    const std::vector<int> nodes = node_ranks(members);
    int world_size = 0;
    std::map<int, int> node_sizes;
    std::map<std::string, int> role_sizes;

    std::vector<Placement> placements;
    for (std::size_t index = 0; index < members.size(); ++index) {
        const Member* member = members[index];
        int& node_size = node_sizes[nodes[index]];
        int& role_size = role_sizes[member->role];
        placements.push_back({.node_rank = nodes[index],
                              .first_rank = world_size,
                              .first_local_rank = member->task ? member->task->local_rank.value_or(node_size) : 0,
                              .first_role_rank = role_size});
        world_size += member->ranks;
        node_size += member->ranks;
        role_size += member->ranks;
    }
    for (std::size_t index = 0; index < members.size(); ++index) {
        Placement& placement = placements[index];
        placement.nodes = static_cast<int>(node_sizes.size());
        placement.world_size = world_size;
        placement.local_world_size = node_sizes[placement.node_rank];
        placement.role_world_size = role_sizes[members[index]->role];
    }
    return placements;
}

std::string describe_node_sizes(const std::vector<Placement>& placements) {
    std::vector<int> sizes(static_cast<std::size_t>(placements.front().nodes));
    for (const Placement& placement : placements)
        sizes[static_cast<std::size_t>(placement.node_rank)] = placement.local_world_size;

    std::vector<std::string> runs;
    for (auto first = sizes.begin(); first != sizes.end();) {
        const auto end = std::find_if(first, sizes.end(), [&](int size) { return size != *first; });
        runs.push_back(end - first == 1 ? std::to_string(*first) : fmt::format("{}(x{})", *first, end - first));
        first = end;
    }
    return runs.size() <= most_runs ? join(runs, ",") : "";
}

std::vector<RankRun> list_rank_runs(const std::vector<Placement>& placements) {
    std::vector<RankRun> by_node;
    for (std::size_t index = 0; index < placements.size(); ++index) {
        const Placement& placement = placements[index];
        const int end = index + 1 < placements.size() ? placements[index + 1].first_rank : placement.world_size;
        if (by_node.empty() || by_node.back().first_node != placement.node_rank)
            by_node.push_back({placement.node_rank, 1, 0});
        by_node.back().ranks_each += end - placement.first_rank;
    }
    std::vector<RankRun> runs;
    for (const RankRun& node : by_node) {
        if (!runs.empty() && runs.back().ranks_each == node.ranks_each &&
            runs.back().first_node + runs.back().nodes == node.first_node) {
            ++runs.back().nodes;
        } else {
            runs.push_back(node);
        }
    }
    return runs.size() <= most_runs ? runs : std::vector<RankRun>{};
}

}  // namespace dlaunch
