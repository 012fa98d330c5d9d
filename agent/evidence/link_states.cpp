#include "agent/evidence/link_states.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <memory>

#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

void note_interface(const std::string& name, bool is_up, const std::optional<Address>& address, LinkStates& links) {
    if (name == "lo" || is_container_bridge(name)) return;
    LinkState& link = links[name];
    link.is_up = is_up;
    if (address && !address->is_link_local() && link.address.empty()) link.address = address->text();
}

/// Not from /sys, which may describe another network namespace.
void read_interfaces(LinkStates& links) {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) return;
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const auto found = entry->ifa_addr == nullptr ? std::nullopt : SocketAddress::from(entry->ifa_addr);
        note_interface(entry->ifa_name, (entry->ifa_flags & IFF_RUNNING) != 0,
                       found ? std::optional{found->address} : std::nullopt, links);
    }
}

}  // namespace

LinkStates read_link_states(const std::filesystem::path& root) {
    LinkStates links;
    read_interfaces(links);
    const std::filesystem::path devices = root / "sys/class/infiniband";
    for (const std::string& device : list_folder(devices)) {
        for (const std::string& port : list_folder(devices / device / "ports")) {
            const std::string state = read_file(devices / device / "ports" / port / "state").value_or("");
            links[fmt::format("InfiniBand port {}:{}", device, port)].is_up = contains(state, ": ACTIVE");
        }
    }
    return links;
}

LinkStates link_states_of(const std::vector<Interface>& interfaces) {
    LinkStates links;
    for (const auto& [name, address] : interfaces) note_interface(name, true, address, links);
    return links;
}

std::vector<NodeEvidence> describe_down_links(const LinkStates& at_start, const LinkStates& now) {
    std::vector<NodeEvidence> evidence;
    const auto add = [&](const std::string& name, const LinkState& link, std::string_view what,
                         NodeEvidence::Kind kind) {
        const std::string address = link.address.empty() ? "" : fmt::format(" ({})", link.address);
        evidence.push_back({.text = fmt::format("the link of {}{} {}", name, address, what), .kind = kind});
    };
    for (const auto& [name, before] : at_start) {
        const auto link = now.find(name);
        // The ends of containers' cables come and go, and have no address.
        if (before.is_up && (link == now.end() ? !before.address.empty() : !link->second.is_up))
            add(name, before, "has gone down", NodeEvidence::Kind::fault);
    }
    for (const auto& [name, link] : now) {
        const bool was_up = at_start.contains(name) && at_start.at(name).is_up;
        if (!link.is_up && !was_up && !link.address.empty())
            add(name, link, "is down, as it was when the job started", NodeEvidence::Kind::hint);
    }
    return evidence;
}

}  // namespace dlaunch
