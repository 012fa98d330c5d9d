#include "agent/node/library_network.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/net/socket.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

/// NCCL's order of preference; lower is better.
int nccl_preference(std::string_view name) {
    if (name.starts_with("ib")) return 0;
    if (name.starts_with("docker")) return 2;
    if (name.starts_with("lo")) return 3;
    return name.starts_with("virbr") ? 4 : 1;
}

/// An optional ^ for "not", an optional = for whole names, then names or prefixes between commas.
bool nccl_accepts(std::string_view filter, std::string_view name) {
    const bool excluding = filter.starts_with('^');
    filter.remove_prefix(excluding ? 1 : 0);
    const bool exact = filter.starts_with('=');
    std::vector<std::string> patterns = split(filter.substr(exact ? 1 : 0), ',');
    std::erase(patterns, "");
    const auto matches = [&](const std::string& pattern) {
        return exact ? name == pattern : name.starts_with(pattern);
    };
    return excluding != (patterns.empty() || std::ranges::any_of(patterns, matches));
}

}  // namespace

std::optional<std::string> nccl_setting(const std::string& name, const Environment& environment) {
    if (auto value = lookup(environment, name)) return value;
    const std::filesystem::path own_file =
        lookup(environment, "NCCL_CONF_FILE").value_or(lookup(environment, "HOME").value_or("") + "/.nccl.conf");
    for (const std::filesystem::path& path : {own_file, std::filesystem::path{"/etc/nccl.conf"}}) {
        if (auto value = lookup(from_assignments(split(read_file(path).value_or(""), '\n')), name)) return value;
    }
    return std::nullopt;
}

bool user_chose_interface(Library library, const Environment& environment) {
    if (library == gloo) return lookup(environment, "GLOO_SOCKET_IFNAME").has_value();
    return nccl_setting("NCCL_SOCKET_IFNAME", environment) || lookup(environment, "NCCL_COMM_ID");
}

std::optional<Interface> predict_nccl_interface(const std::vector<Interface>& interfaces,
                                                const Environment& environment) {
    const auto family = nccl_setting("NCCL_SOCKET_FAMILY", environment);
    const std::string filter = nccl_setting("NCCL_SOCKET_IFNAME", environment).value_or("");
    std::optional<Interface> best;
    for (const Interface& interface : interfaces) {
        const bool v4 = interface.address.is_v4();
        if (family == (v4 ? "AF_INET6" : "AF_INET") || (!v4 && interface.address.is_loopback())) continue;
        // A filter takes the first match, and has no fallback. One of a single character counts as unset.
        if (filter.size() > 1) {
            if (nccl_accepts(filter, interface.name)) return interface;
        } else if (!best || nccl_preference(interface.name) < nccl_preference(best->name)) {
            best = interface;
        }
    }
    return best;
}

Address predict_gloo_address(const std::vector<Interface>& interfaces,
                             const std::vector<Address>& own_name_resolves_to) {
    const auto bindable = std::ranges::find_if(
        own_name_resolves_to, [&](const Address& address) { return is_own_address(interfaces, address); });
    return bindable != own_name_resolves_to.end() ? *bindable : Address::loopback();
}

void name_interface(Library library, const std::string& interface, Environment& environment) {
    // Without the equals sign NCCL takes the name for a prefix, and eth1 would match eth10.
    if (library == nccl) environment["NCCL_SOCKET_IFNAME"] = '=' + interface;
    if (library == gloo) environment["GLOO_SOCKET_IFNAME"] = interface;
}

Environment steer_libraries(const std::vector<int>& stranded, const std::vector<Interface>& interfaces,
                            const std::vector<std::string>& library_addresses, const Address& source) {
    Environment variables;
    const auto proven = std::ranges::find(interfaces, source, &Interface::address);
    if (proven == interfaces.end() || source.is_loopback()) return variables;
    for (const int number : stranded) {
        const auto library = static_cast<std::size_t>(number);
        if (library < library_addresses.size() && !library_addresses[library].empty()) {
            name_interface(static_cast<Library>(library), proven->name, variables);
        }
    }
    return variables;
}

Environment steer_open_mpi(const std::string& interface, const Environment& environment) {
    // It refuses to have both.
    if (lookup(environment, "OMPI_MCA_btl_tcp_if_include") || lookup(environment, "OMPI_MCA_btl_tcp_if_exclude"))
        return {};
    return {{"OMPI_MCA_btl_tcp_if_include", interface}};
}

Environment steer_mpi(const std::string& interface, const Environment& environment, bool has_infiniband) {
    Environment variables{{"FI_TCP_IFACE", interface}, {"MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", interface}};
    // UCX would use nothing else.
    if (!has_infiniband) variables["UCX_NET_DEVICES"] = interface;
    std::erase_if(variables, [&](const auto& variable) { return lookup(environment, variable.first).has_value(); });
    variables.merge(steer_open_mpi(interface, environment));
    return variables;
}

bool is_on_one_host(const Round& round) {
    return round.master_address == address_as_given ? round.master_seen_at.empty()
                                                    : names_loopback(round.master_address);
}

std::vector<Interface> select_network(const std::vector<Interface>& interfaces, const std::string& network) {
    const auto range = Cidr::parse(network);
    std::vector<Interface> chosen;
    std::vector<std::string> present;
    for (const Interface& interface : interfaces) {
        if (!interface.address.is_v4() && interface.address.is_link_local()) continue;
        if (range ? range->contains(interface.address) : interface.name == network) chosen.push_back(interface);
        present.push_back(fmt::format("{} {}", interface.name, interface.address.text()));
    }
    if (chosen.empty()) {
        throw Failure{
            exit_code::cannot_run,
            fmt::format(
                "--network {} matches nothing on {}, which has {}; where names differ between hosts, give a CIDR",
                printable(network), this_host(), list_some(present))};
    }
    return chosen;
}

}  // namespace dlaunch
