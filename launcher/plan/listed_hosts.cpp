#include "launcher/plan/listed_hosts.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/failure.hpp"
#include "common/net/name_lookup.hpp"
#include "common/time.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "launcher/hosts/text_file.hpp"

namespace dlaunch {
namespace {

/// "node01" for "node01-ib0" or "node01-hsn.example.org". Empty for a name with no such suffix, such as "gpu1-b".
std::string without_network_suffix(const std::string& name) {
    constexpr auto networks = std::to_array<std::string_view>(
        {"ib", "ipoib", "hsn", "opa", "hfi", "roce", "rdma", "mlx", "efa", "eth", "bond"});
    const std::string label = name.substr(0, name.find('.'));
    const std::size_t dash = label.rfind('-');
    if (dash == std::string::npos) return {};
    const std::string network = lower_case(label.substr(dash + 1, label.find_last_not_of("0123456789") - dash));
    return std::ranges::count(networks, network) > 0 ? label.substr(0, dash) : "";
}

/// The position of the host that has each address, as far as the resolver tells in a few seconds.
std::map<Address, std::size_t> places_by_address(const std::vector<Host>& hosts) {
    const TimePoint deadline = Clock::now() + 3s;
    std::map<Address, std::size_t> places;
    for (std::size_t place = 0; place < hosts.size() && Clock::now() < deadline; ++place) {
        const Resolution found =
            resolve_within(hosts[place].name, std::chrono::ceil<Duration>(deadline - Clock::now()));
        for (const Address& address : found.addresses) places.emplace(address, place);
    }
    return places;
}

}  // namespace

bool lists_hosts(const Options& options) { return !options.hostfile.empty() || !options.hosts.empty(); }

std::vector<Host> read_listed_hosts(const Options& options) {
    if (options.hostfile.empty()) return parse_host_list(options.hosts);
    if (!options.hosts.empty()) reject_input("--hostfile and --hosts exclude each other; give one");
    return parse_hostfile(read_text(options.hostfile, "hostfile"), options.hostfile.native());
}

std::vector<std::optional<std::size_t>> find_among_granted(const std::vector<Host>& listed,
                                                           const std::vector<Host>& granted,
                                                           std::optional<int> own_node) {
    const HostIndex index{granted};
    std::optional<std::map<Address, std::size_t>> by_address;
    const auto find = [&](const std::string& name) -> std::optional<std::size_t> {
        if (const auto place = index.find(name)) return place;
        if (names_loopback(name)) return own_node;
        if (const auto address = Address::parse(name)) {
            if (!by_address) by_address = places_by_address(granted);
            const auto found = by_address->find(*address);
            return found == by_address->end() ? std::nullopt : std::optional{found->second};
        }
        const auto place = index.find_same(name);
        return place ? place : index.find_same(without_network_suffix(name));
    };

    std::vector<std::optional<std::size_t>> places;
    std::set<std::size_t> taken;
    for (const Host& host : listed) {
        const auto place = find(host.name);
        places.push_back(place && taken.insert(*place).second ? place : std::nullopt);
    }
    return places;
}

}  // namespace dlaunch
