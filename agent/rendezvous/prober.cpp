#include "agent/rendezvous/prober.hpp"

#include "common/net/name_lookup.hpp"
#include "common/os/await.hpp"
#include "common/text.hpp"

namespace dlaunch {

namespace {

/// Long enough for one lost SYN. Giving up costs only the library's own choice of network, not the job.
constexpr Duration library_timeout = 2500ms;

/// Sets either `source`, this node's address on the way, or `error`.
Async<> try_host(EventLoop& loop, std::string host, std::uint16_t port, Hello hello, std::optional<Address>& source,
                 std::string& error) {
    const Resolution found = co_await look_up(loop, host);
    if (found.addresses.empty()) {
        error = fmt::format("{}, which does not resolve: {}", quote(host), found.error);
        co_return;
    }
    DialPlan plan{.hello = std::move(hello)};
    for (const Address& address : found.addresses) plan.targets.push_back({address, port});
    const Dialed dialed = co_await dial(loop, std::move(plan));
    if (dialed.link) {
        source = dialed.route.local.address;
    } else {
        error = describe(dialed.errors);
    }
}

/// A handshake from this node's pick to the first node's shows that each can reach the other.
Async<> try_library(EventLoop& loop, int library, DialPlan plan, std::vector<int>& stranded) {
    const Dialed dialed = co_await dial(loop, std::move(plan));
    if (!dialed.link) stranded.push_back(library);
}

}  // namespace

Prober::Prober(EventLoop& loop, const Probe& order, const Address& daemon_address, const Survey& survey,
               std::function<void(const Probed&)> done)
    : loop_{loop},
      daemon_address_{daemon_address},
      hello_{.service = Service::probe, .job = order.token, .addresses = outward_addresses(survey.interfaces)},
      done_{std::move(done)},
      probing_{loop} {
    probing_.start(probe(order, survey.library_addresses));
}

Async<> Prober::probe(Probe order, std::vector<std::string> own_picks) {
    Probed result{order.attempt, order.stage, std::vector<std::string>(order.addresses.size())};
    std::vector<std::optional<Address>> sources(order.addresses.size());
    std::vector<Async<>> hosts;
    for (std::size_t index = 0; index < order.addresses.size(); ++index) {
        // Only --local-addr can make this a name.
        const std::string host =
            order.addresses[index] == address_as_given ? daemon_address_.text() : order.addresses[index];
        hosts.push_back(try_host(loop_, host, order.port, hello_, sources[index], result.errors[index]));
    }
    co_await run_all(loop_, std::move(hosts));
    for (std::size_t index = 0; index < sources.size(); ++index) {
        if (const auto& source = sources[index]) sources_[order.addresses[index]] = *source;
    }

    // Libraries come second, since their path is usually the one that has just been proven.
    std::vector<Async<>> libraries;
    for (std::size_t library = 0; library < std::min(order.library_addresses.size(), own_picks.size()); ++library) {
        const auto source = Address::parse(own_picks[library]);
        const auto target = Address::parse(order.library_addresses[library]);
        if (!source || !target || source_towards(order.library_addresses[library]) == source) continue;
        DialPlan plan{.hello = hello_, .source = source, .timeout = library_timeout};
        plan.targets.push_back({*target, order.port});
        libraries.push_back(try_library(loop_, static_cast<int>(library), std::move(plan), result.stranded_libraries));
    }
    co_await run_all(loop_, std::move(libraries));
    std::function{done_}(result);  // A copy, since it may destroy the prober.
}

std::optional<Address> Prober::source_towards(const std::string& address) const {
    const auto found = sources_.find(address);
    return found == sources_.end() ? std::nullopt : std::optional{found->second};
}

}  // namespace dlaunch
