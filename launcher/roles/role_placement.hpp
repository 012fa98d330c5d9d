#pragma once

// Which nodes and GPUs each role gets. docs/roles.md has the rules.

#include <optional>
#include <string>
#include <vector>

namespace dlaunch {

struct SharedNode {
    std::string name;
    int gpus = 0;
};

/// A node that a role may run on.
struct NodeOffer {
    /// Its position among the shared nodes.
    std::size_t node = 0;
    /// The positions of the GPUs that the role may use there.
    std::vector<int> gpus;
    /// How many of them it needs. Empty for all that are free.
    std::optional<int> needed;
};

struct RoleRequest {
    std::string name;
    std::vector<NodeOffer> offers;
    /// How many of the offers it takes. Empty for all that earlier roles have left.
    std::optional<int> nodes;
    /// Zero for a role that uses no GPU.
    int gpus_per_rank = 1;
    /// It takes other roles' GPUs where too few are free.
    bool oversubscribe = false;
};

struct NodeShare {
    /// Its position among the role's offers.
    std::size_t offer = 0;
    std::vector<int> gpus;
};

/// Each role's shares, in the order of its offers. Throws a Failure that counts the GPUs if there are too few.
[[nodiscard]] std::vector<std::vector<NodeShare>> place_roles(const std::vector<RoleRequest>& roles,
                                                              const std::vector<SharedNode>& nodes);

}  // namespace dlaunch
