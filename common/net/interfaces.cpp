#include "common/net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

bool is_container_bridge(std::string_view name) {
    constexpr std::array prefixes{"docker", "virbr", "br-", "cni", "podman", "lxc", "lxd", "flannel", "kube-"};
    return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

std::vector<Interface> list_interfaces() {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) throw_errno("list the network interfaces");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};

    std::vector<Interface> interfaces;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
        if (const auto found = SocketAddress::from(entry->ifa_addr)) {
            interfaces.push_back({entry->ifa_name, found->address});
        }
    }
    return interfaces;
}

std::optional<int> mtu_of(const std::string& interface) {
    // Not from /sys, which may describe another network namespace.
    const UniqueFd socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    ifreq request{};
    interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
    return ::ioctl(socket.get(), SIOCGIFMTU, &request) == 0 ? std::optional{request.ifr_mtu} : std::nullopt;
}

bool is_own_address(const std::vector<Interface>& interfaces, const Address& address) {
    return address.is_loopback() || address.is_wildcard() ||
           std::ranges::find(interfaces, address, &Interface::address) != interfaces.end();
}

std::vector<std::string> outward_addresses(const std::vector<Interface>& interfaces) {
    std::vector<std::string> addresses;
    for (const bool bridges : {false, true}) {
        for (const auto& [name, address] : interfaces) {
            // An IPv6 link-local address means nothing without the other host's interface name.
            const bool usable = !address.is_loopback() && (address.is_v4() || !address.is_link_local());
            if (usable && is_container_bridge(name) == bridges) addresses.push_back(address.text());
        }
    }
    constexpr std::size_t most_addresses = 64;  // A Kubernetes node can have thousands.
    addresses.resize(std::min(addresses.size(), most_addresses));
    return addresses;
}

}  // namespace dlaunch
