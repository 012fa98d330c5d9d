#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/net/interfaces.hpp"
#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

struct LinkState {
    bool is_up = false;
    /// The first at which another host could reach it, if any.
    std::string address;
};

/// By name, as in "eth0" and "InfiniBand port mlx5_0:1". Loopback and containers' bridges are left out.
using LinkStates = std::map<std::string, LinkState>;

/// Blocks, since a port's state comes from its driver. `root` is where /sys is found.
[[nodiscard]] LinkStates read_link_states(const std::filesystem::path& root);
/// Those of interfaces that were listed earlier.
[[nodiscard]] LinkStates link_states_of(const std::vector<Interface>& interfaces);

/// The links that have gone down, and those that have an address but were never up. An unused port is neither.
[[nodiscard]] std::vector<NodeEvidence> describe_down_links(const LinkStates& at_start, const LinkStates& now);

}  // namespace dlaunch
