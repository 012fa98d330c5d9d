#include "launcher/roles/node_description.hpp"

#include <algorithm>

#include "agent/node/cgroup.hpp"
#include "agent/plan/cpu_binding.hpp"
#include "agent/plan/grid_engine_gpus.hpp"
#include "common/failure.hpp"
#include "common/json.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/name_lookup.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeDescription, identity, gpus, gpu_variables, cpus, addresses, ports)

namespace {

/// The address from which this node reaches the first one's store.
std::optional<Address> address_towards_master(const Environment& environment) {
    const auto host = lookup(environment, "MASTER_ADDR");
    const auto port = lookup_number(environment, "MASTER_PORT", UINT16_MAX);
    if (!host || !port) return std::nullopt;
    const std::vector<Address> masters = resolve_within(*host, 5s).addresses;
    if (masters.empty()) return std::nullopt;
    // The kernel has chosen the source by the time that the attempt begins.
    const UniqueFd socket = begin_connect({masters.front(), static_cast<std::uint16_t>(*port)});
    return socket ? std::optional{local_address(socket.get()).address} : std::nullopt;
}

}  // namespace

std::string identify_this_machine() {
    return this_host() + ' ' + read_file("/proc/sys/kernel/random/boot_id").value_or("");
}

std::vector<QuietPort> claim_ports_for(NodeDescription& node, int count) {
    std::vector<QuietPort> claims;
    node.ports.clear();
    while (std::ssize(claims) < count) {
        std::optional<QuietPort> port = claim_quiet_port();
        if (!port) throw_errno("find a free port for a role's store on {}", this_host());
        node.ports.push_back(port->number);
        claims.push_back(std::move(*port));
    }
    return claims;
}

NodeDescription describe_this_node(const Environment& environment, int ports) {
    NodeReport unheard;
    const GpuInventory inventory = may_have_gpus(environment) ? take_gpu_inventory() : GpuInventory{};
    const GpuGrant grant = keep_to_grid_engine_grant(find_grant(environment, inventory), environment, unheard);
    NodeDescription node{
        .identity = identify_this_machine(),
        .gpu_variables = grant.variables,
        .cpus = std::clamp(static_cast<int>(allowed_cpus().size()), 1, cpu_quota("/").value_or(INT_MAX)),
        .addresses = outward_addresses(list_interfaces())};
    static_cast<void>(claim_ports_for(node, ports));
    for (const GrantedGpu& gpu : grant.gpus) node.gpus.push_back(gpu.entry);
    const Address leading = address_towards_master(environment).value_or(Address::loopback());
    if (!leading.is_loopback() || node.addresses.empty()) {
        std::erase(node.addresses, leading.text());
        node.addresses.insert(node.addresses.begin(), leading.text());
    }
    return node;
}

std::string description_as_json(const NodeDescription& node) {
    return nlohmann::json(node).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + '\n';
}

std::optional<NodeDescription> parse_description(std::string_view json) {
    try {
        return nlohmann::json::parse(json).get<NodeDescription>();
    } catch (const nlohmann::json::exception&) {
        return std::nullopt;
    }
}

}  // namespace dlaunch
