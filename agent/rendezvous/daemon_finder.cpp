#include "agent/rendezvous/daemon_finder.hpp"

#include <algorithm>

#include "agent/node/descriptor_needs.hpp"
#include "common/failure.hpp"
#include "common/net/interfaces.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

using enum Rendezvous::Hosting;

/// Peers that a scheduler starts are only milliseconds apart; those that people start may be minutes.
constexpr Duration shortest_pause = 2ms;
constexpr Duration longest_pause = 500ms;

}  // namespace

DaemonFinder::DaemonFinder(EventLoop& loop, const AgentSpec& spec, std::optional<Key> key, Handlers handlers)
    : loop_{loop}, spec_{spec}, key_{std::move(key)}, handlers_{std::move(handlers)}, next_step_{loop} {}

void DaemonFinder::find() {
    searching_ = true;
    pause_ = shortest_pause;
    next_step_.soon([this] { begin_round(); });
}

void DaemonFinder::stop() {
    searching_ = false;
    lookups_.clear();
    dialer_.reset();
    next_step_.cancel();
}

void DaemonFinder::begin_round() {
    const Rendezvous& rendezvous = spec_.rendezvous;
    if (rendezvous.hosting == alone || rendezvous.hosting == here) {
        if (try_to_embed()) {
            use_embedded();
        } else {
            handlers_.failed(bind_error_, DialFailure::refused);
        }
        return;
    }
    if (rendezvous.hosting == first_node) try_to_embed();

    addresses_.clear();
    lookups_.clear();
    lookups_pending_ = rendezvous.hosts.size();
    for (const std::string& host : rendezvous.hosts) {
        lookups_.emplace_back(loop_, host, [this, host](const Resolution& found) { resolved(host, found); });
    }
}

void DaemonFinder::resolved(const std::string& host, const Resolution& resolution) {
    if (resolution.addresses.empty()) lookup_error_ = fmt::format("cannot resolve {}: {}", quote(host), resolution.error);
    for (const Address& address : resolution.addresses) {
        if (std::ranges::count(addresses_, address) == 0) addresses_.push_back(address);
    }
    // One name that a dead resolver sits on must not hold up addresses that are at hand.
    if (--lookups_pending_ == 0) {
        next_step_.soon([this] { dial(); });
    } else if (!addresses_.empty() && !next_step_.pending()) {
        next_step_.after(1s, [this] { dial(); });
    }
}

void DaemonFinder::dial() {
    lookups_.clear();
    const Rendezvous& rendezvous = spec_.rendezvous;
    if (rendezvous.hosting != elsewhere) {
        const std::vector<Interface> interfaces = list_interfaces();
        const auto is_own = [&](const Address& address) { return is_own_address(interfaces, address); };
        if ((rendezvous.hosts.front() == this_host() || std::ranges::any_of(addresses_, is_own)) && try_to_embed()) {
            use_embedded();
            return;
        }
    }
    if (addresses_.empty()) {
        retry(lookup_error_, DialFailure::passing);
        return;
    }

    DialPlan plan{.hello = {.service = Service::membership, .job = spec_.job_id}, .key = key_};
    for (const std::uint16_t port : rendezvous.ports) {
        for (const Address& address : addresses_) plan.targets.push_back({address, port});
    }
    dialer_.emplace(loop_, std::move(plan), [this](Dialed dialed) {
        if (dialed.link) {
            stop();
            reached_ = dialed.route.peer.address;
            found_elsewhere_ = true;
            bind_error_.clear();
            handlers_.found(std::move(dialed.link), dialed.welcome);
            return;
        }
        // Where there is a choice of ports, a refusal may come from another job that got there first.
        const bool refused = spec_.rendezvous.ports.size() == 1 && std::ranges::any_of(dialed.errors, &DialError::refused);
        const std::string why = describe(dialed.errors);
        const DialFailure otherwise = std::ranges::all_of(dialed.errors, &DialError::nobody_listens)
                                          ? DialFailure::nobody_listens
                                          : DialFailure::passing;
        retry(refused || bind_error_.empty() ? why : fmt::format("{}; {}", bind_error_, why),
              refused ? DialFailure::refused : otherwise);
    });
}

void DaemonFinder::retry(const std::string& why, DialFailure failure) {
    // Jitter keeps thousands of agents from calling in step.
    next_step_.after(pause_ + Duration{random_below(static_cast<std::uint32_t>(pause_.count() / 2 + 1))},
                     [this] { begin_round(); });
    pause_ = std::min(pause_ * 3 / 2, longest_pause);
    handlers_.failed(why, failure);
}

bool DaemonFinder::try_to_embed() {
    if (embedded_ || found_elsewhere_) return embedded_.has_value();
    const Rendezvous& rendezvous = spec_.rendezvous;
    UniqueFd socket;
    for (const std::uint16_t port : rendezvous.ports) {
        socket = listen_on({Address{}, port});
        if (socket) break;
        const int cause = errno;
        bind_error_ = fmt::format("cannot listen on port {} of {}: {}", port, this_host(), error_text(cause));
    }
    if (!socket && rendezvous.hosting != alone) return false;

    bind_error_.clear();
    // A caller proves that the address leads here, whatever it looks like from inside.
    const auto on_client = [this] {
        if (!searching_) return;
        stop();
        next_step_.soon([this] { use_embedded(); });
    };
    embedded_.emplace(
        loop_, std::move(socket), key_,
        Daemon::Options{.only_job = spec_.job_id, .expected_hosts = rendezvous.allocation, .on_client = on_client},
        handlers_.warn);
    if (!key_ && rendezvous.hosting != alone && !rendezvous.allocation.empty()) embedded_->admit_only(rendezvous.allocation);
    return true;
}

void DaemonFinder::use_embedded() {
    stop();
    try {
        // An elastic job may never reach its largest size.
        const int members = spec_.recovery.elastic() ? spec_.recovery.least_members : spec_.members;
        require_descriptors({.for_agents = members - 1});
    } catch (const Failure& failure) {
        handlers_.failed(failure.what(), DialFailure::refused);
        return;
    }
    if (embedded_) handlers_.found(embedded_->daemon().connect_within_process(), {});
}

std::string describe_daemon(const Rendezvous& rendezvous) {
    if (rendezvous.hosting == alone || rendezvous.hosts.empty()) return "the job's daemon";
    const std::string& host = rendezvous.hosts.front();
    return fmt::format("{} at {}", rendezvous.at_first_node ? "node rank 0" : "the job's daemon", printable(rendezvous.ports.size() == 1 ? host_and_port(host, rendezvous.ports.front()) : host));
}

}  // namespace dlaunch
