#include "agent/rendezvous/wait_advice.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/net/address.hpp"
#include "common/net/host_name.hpp"

namespace dlaunch {
namespace {

/// Whether the peers meet at a host that one of them must be on, and not at a launcher or a standing daemon.
bool meets_at_named_node(const AgentSpec& spec) {
    const Rendezvous& rendezvous = spec.rendezvous;
    return spec.launch.empty() && !rendezvous.hosts.empty() && rendezvous.hosts.front() == spec.master_name;
}

std::string advise_on_loopback(const AgentSpec& spec) {
    if (!meets_at_named_node(spec) || !names_loopback(spec.master_name)) return {};
    return fmt::format(
        "{} leads each host to itself; for nodes on several hosts, give all the first one's name in --master-addr or "
        "--rdzv-endpoint",
        printable(spec.master_name));
}

std::string advise_on_endpoint(const AgentSpec& spec, bool is_own_address) {
    using enum Rendezvous::Hosting;
    if (!meets_at_named_node(spec) || names_loopback(spec.master_name)) return advise_on_loopback(spec);
    const std::string endpoint = printable(spec.master_name);
    std::vector<std::string> nodes = spec.rendezvous.allocation;
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());  // Tasks repeat their host.
    const bool is_listed = std::ranges::count(nodes, short_host_name(endpoint), short_host_name) > 0;
    if (!nodes.empty() && !is_listed && !is_own_address) {
        // An address, or a name on a second network, cannot be told from a stranger's without asking each node.
        return fmt::format("{} is none of the job's nodes ({}), unless it is another {} of one; meet at {} instead",
                           endpoint, printable(list_some(nodes, 4)), Address::parse(endpoint) ? "address" : "name",
                           printable(nodes.front()));
    }
    if (is_own_address || is_listed) return {};
    if (spec.rendezvous.hosting == first_node) {
        return fmt::format(
            "the others are to meet here, but {} is not an address of {}; if it is none of the job's nodes, name this "
            "one instead",
            endpoint, this_host());
    }
    if (spec.rendezvous.hosting != if_local) return {};
    return fmt::format(
        "{0} does not take {1} for its own address. If no node does, {1} is none of the job's nodes; name one of them, "
        "or add --rdzv-conf is_host=1 on the one that it leads to",
        this_host(), endpoint);
}

}  // namespace

std::string advise_on_unreached_daemon(const AgentSpec& spec, bool is_own_address) {
    std::vector<std::string> parts{advise_on_endpoint(spec, is_own_address), spec.start_advice};
    std::erase(parts, "");
    return join(parts, "; also, ");
}

std::string advise_on_missing_nodes(const AgentSpec& spec) {
    return spec.start_advice.empty() ? advise_on_loopback(spec) : spec.start_advice;
}

}  // namespace dlaunch
