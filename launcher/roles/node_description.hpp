#pragma once

// What must be known of each node before roles can be placed. A short job of its own finds that out.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/node/quiet_port.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// The hidden first argument that makes dlaunch the one rank on a node of that job: `dlaunch --describe-node PORTS`.
inline constexpr std::string_view describe_node_flag = "--describe-node";

struct NodeDescription {
    /// Equal for two names of one machine.
    std::string identity;
    /// As CUDA_VISIBLE_DEVICES would list them, and the variables that do.
    std::vector<std::string> gpus;
    std::vector<std::string> gpu_variables;
    int cpus = 1;
    /// All of them, with the one first that leads to the job's other nodes.
    std::vector<std::string> addresses;
    /// Free ones, for the roles' stores.
    std::vector<int> ports;
};

[[nodiscard]] std::string identify_this_machine();

/// Gives this machine's description new ports. Other jobs keep off them while the result exists. Throws a Failure.
[[nodiscard]] std::vector<QuietPort> claim_ports_for(NodeDescription& node, int count);

/// Blocks. `environment` is that of a rank, whose MASTER_ADDR every node has reached.
[[nodiscard]] NodeDescription describe_this_node(const Environment& environment, int ports);

[[nodiscard]] std::string description_as_json(const NodeDescription& node);
[[nodiscard]] std::optional<NodeDescription> parse_description(std::string_view json);

}  // namespace dlaunch
