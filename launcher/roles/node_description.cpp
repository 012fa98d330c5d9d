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
#include "common/os/random.hpp"

namespace dlaunch {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeDescription, identity, gpus, gpu_variables, cpus, addresses, ports)

namespace {

/// Only even ones, since a launcher takes the port after a store's. They are clear of those that `--store rank0` picks
/// from, of torchrun's, and of those that the kernel gives to outgoing connections.
std::vector<int> find_free_ports(int count) {
    constexpr std::uint32_t first = 20000;
    constexpr std::uint32_t pairs = 4500;
    std::vector<int> ports;
    for (int tries = 0; std::ssize(ports) < count; ++tries) {
        if (tries == 100 * count) throw_errno("find a free port from {} on {}", first, this_host());
        const auto port = static_cast<std::uint16_t>(first + 2 * random_below(pairs));
        if (std::ranges::count(ports, port) == 0 && listen_on({Address{}, port})) ports.push_back(port);
    }
    return ports;
}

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

NodeDescription describe_this_node(const Environment& environment, int ports) {
    NodeReport unheard;
    const GpuInventory inventory = may_have_gpus(environment) ? take_gpu_inventory() : GpuInventory{};
    const GpuGrant grant = keep_to_grid_engine_grant(find_grant(environment, inventory), environment, unheard);
    NodeDescription node{
        .identity = this_host() + ' ' + read_file("/proc/sys/kernel/random/boot_id").value_or(""),
        .gpu_variables = grant.variables,
        .cpus = std::clamp(static_cast<int>(allowed_cpus().size()), 1, cpu_quota("/").value_or(INT_MAX)),
        .addresses = outward_addresses(list_interfaces()),
        .ports = find_free_ports(ports)};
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
