#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/net/address.hpp"

namespace dlaunch {

/// One address of a network interface that is up and has carrier.
struct Interface {
    std::string name;
    Address address;
};

/// In the kernel's order, which is the order in which NCCL and Gloo choose.
[[nodiscard]] std::vector<Interface> list_interfaces();

[[nodiscard]] bool is_container_bridge(std::string_view name);

[[nodiscard]] std::optional<int> mtu_of(const std::string& interface);

[[nodiscard]] bool is_own_address(const std::vector<Interface>& interfaces, const Address& address);

/// The addresses at which other hosts may reach this one, likeliest first: container bridges come last.
[[nodiscard]] std::vector<std::string> outward_addresses(const std::vector<Interface>& interfaces);

}  // namespace dlaunch
