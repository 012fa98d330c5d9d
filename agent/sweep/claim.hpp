#pragma once

// What a dlaunch tells the others of its host that it has taken. Field order is wire format.

#include <optional>
#include <string>
#include <vector>

namespace dlaunch {

/// What an agent has found on its node. GPUs are named as CUDA_VISIBLE_DEVICES would list them there.
struct GpuUse {
    /// The node's place in its launcher's claim.
    int node = 0;
    std::vector<std::string> taken;
    /// All that there are to share out.
    std::vector<std::string> granted;
};

/// A job's part of one node.
struct NodeClaim {
    /// Empty for the host on which the claim is made.
    std::string host;
    /// How many GPUs it asks for. Empty for all.
    std::optional<int> gpus;
    /// The user has said which.
    bool chosen = false;
    /// Known once the node's agent has looked.
    std::optional<GpuUse> use;
};

/// A launcher claims nodes, and an agent claims GPUs of its own node.
struct Claim {
    /// The name of the socket that closes when the claim ends.
    std::string socket;
    /// The same in all claims of one job.
    std::string job;
    /// The job, for a message.
    std::string holder;
    std::vector<NodeClaim> nodes;
    /// An agent's GPUs, by names that mean the same in every process of the host. A launcher has none.
    std::vector<std::string> devices;
    /// The agent's ranks are shown only those.
    bool narrowed = false;
};

}  // namespace dlaunch
