#include "agent/rendezvous/store_gate.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/text.hpp"

namespace dlaunch {

StoreGate::StoreGate(const SocketAddress& listener, const std::vector<std::string>& allowed_networks)
    : listener_{listener} {
    for (const std::string& text : allowed_networks) {
        if (const auto network = Cidr::parse(text)) networks_.push_back(*network);
    }
}

void StoreGate::add_node(const Address& seen_from, const std::vector<std::string>& its_addresses) {
    nodes_.insert(seen_from);
    for (const std::string& text : its_addresses) {
        if (const auto address = Address::parse(text)) nodes_.insert(*address);
    }
}

std::string StoreGate::objection_to(const Route& route) {
    const Address& peer = route.peer.address;
    if (std::ranges::any_of(networks_, [&](const Cidr& network) { return network.contains(peer); })) return {};
    if (!owners_) {
        owners_.emplace(listener_);
        if (!listener_.address.is_loopback()) interfaces_ = list_interfaces();
    }

    if (!route.within_host() && !is_own_address(interfaces_, peer)) {
        return nodes_.contains(peer) ? "" : "it is not one of the job's nodes";
    }
    if (!owners_->available()) return {};
    const auto owner = owners_->owner_of_peer(route);
    if (!owner) return "it had closed its connection before its user could be told";
    return *owner == ::geteuid() ? "" : fmt::format("it belongs to another user (uid {})", *owner);
}

}  // namespace dlaunch
