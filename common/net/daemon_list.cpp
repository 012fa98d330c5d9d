#include "common/net/daemon_list.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/protocol/greeting.hpp"

namespace dlaunch {

std::vector<Endpoint> read_daemon_list(std::string_view text, std::string_view origin) {
    const std::vector<std::string> items = split(text, ',');
    const bool is_list = items.size() > 1;
    std::vector<Endpoint> daemons;
    for (const std::string& piece : items) {
        const std::string_view item = trim(piece);
        std::optional<Endpoint> daemon = Endpoint::parse(item);
        if (!daemon && (item.empty() || item.starts_with(':') || item.ends_with(':')))
            reject_input("{} is {}, which lacks a part; is a shell variable unset?", origin, quote(text));
        // A range such as head[1,2] has been cut in two.
        if (!daemon || (is_list && daemon->host.find_first_of("[]") != std::string::npos)) {
            reject_input("{} takes HOST, HOST:PORT or [IPV6]:PORT, or several of them with commas, not {}", origin,
                         quote(item));
        }
        daemon->port = daemon->port.value_or(default_daemon_port);
        if (std::ranges::count(daemons, *daemon) == 0) daemons.push_back(std::move(*daemon));
        if (daemons.size() > most_daemons)
            reject_input("{} may name at most {} daemons; list only those that share one etcd", origin, most_daemons);
    }
    return daemons;
}

std::string daemon_address_text(const Endpoint& daemon) {
    return printable(host_and_port(daemon.host, daemon.port.value_or(default_daemon_port)));
}

std::string daemon_list_text(const std::vector<Endpoint>& daemons) {
    std::vector<std::string> addresses(daemons.size());
    std::ranges::transform(daemons, addresses.begin(), daemon_address_text);
    return join(addresses, ",");
}

}  // namespace dlaunch
