#pragma once

#include <optional>
#include <set>
#include <vector>

#include "agent/rendezvous/socket_owner.hpp"
#include "common/net/interfaces.hpp"

namespace dlaunch {

/// PyTorch's protocol has no key, so the rank store goes by where a connection comes from: the job's user
/// on this host, and anybody on the job's other nodes.
class StoreGate {
public:
    StoreGate(const SocketAddress& listener, const std::vector<std::string>& allowed_networks);

    /// For a node that has shown the attempt's token.
    void add_node(const Address& seen_from, const std::vector<std::string>& its_addresses);

    /// Empty if the client may come in.
    [[nodiscard]] std::string objection_to(const Route& route);

private:
    SocketAddress listener_;
    std::vector<Cidr> networks_;
    std::set<Address> nodes_;
    /// Made for the first client, since many jobs have none.
    std::optional<SocketOwners> owners_;
    std::vector<Interface> interfaces_;
};

}  // namespace dlaunch
