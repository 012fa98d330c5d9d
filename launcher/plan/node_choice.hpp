#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/sweep/claim.hpp"

namespace dlaunch {

/// A node that a job could run on, and what it would need there.
struct NodeOption {
    /// As claims name it.
    std::string host;
    /// How many GPUs. Empty for all.
    std::optional<int> gpus;
    /// The user's choice of GPUs, if any: as a variable lists them, or by their positions among the granted ones.
    std::vector<std::string> entries;
    std::vector<int> positions;

    // From the scheduler, if it was asked.
    std::optional<int> granted;
    bool has_step = false;

    [[nodiscard]] bool is_chosen() const { return !entries.empty() || !positions.empty(); }
};

/// What a launcher asks of its allocation or its list of hosts.
struct NodeRequest {
    std::vector<NodeOption> options;
    /// How many of them, with the spares. They differ for an elastic job.
    std::size_t least = 1;
    std::size_t most = 1;
    bool oversubscribe = false;
    /// No scheduler tells the nodes' GPUs, so one that nobody has looked at may have too few.
    bool only_agents_count = false;
};

struct NodeChoice {
    enum class Fit {
        now,         ///< The nodes have room.
        later,       ///< They will when other jobs end.
        impossible,  ///< Too few nodes have so many GPUs.
    };
    Fit fit = Fit::now;
    /// Positions among the options, in their order. Where too few have room, these are the least busy.
    std::vector<std::size_t> nodes;
    /// More may have room, which will be known when another job's agent has looked at its node.
    bool is_provisional = false;
    /// How many of the options have room.
    std::size_t with_room = 0;
    /// The job is known to use no GPU.
    bool without_gpus = false;
    /// It asks for fewer GPUs than one of its nodes has, or may have.
    bool leaves_gpus = false;
    /// Another dlaunch runs on one of the nodes.
    bool has_company = false;
    /// One of the nodes has a step of the user's, and no dlaunch.
    bool beside_step = false;
    /// An option that the job would have had alone and does not get, unless that is known to have no GPU.
    std::optional<std::size_t> left_gpu_node;
    /// The jobs on the options that lack room.
    std::vector<std::string> holders;
};

/// Prefers empty nodes, and then the least busy of those that have room. With no claims, it takes the first ones.
/// It does not leave those for nodes without GPUs, nor while they have room for nodes that may have too few.
[[nodiscard]] NodeChoice choose_nodes(const NodeRequest& request, const std::vector<Claim>& claims);

}  // namespace dlaunch
