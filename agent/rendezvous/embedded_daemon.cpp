#include "agent/rendezvous/embedded_daemon.hpp"

#include <utility>
#include "common/failure.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t parallel_lookups = 8;
/// Less than a caller waits for its greeting.
constexpr Duration lookup_timeout = 3s;

}  // namespace

EmbeddedDaemon::EmbeddedDaemon(EventLoop& loop, UniqueFd listening, const std::optional<Key>& key,
                               Daemon::Options options, Warn warn)
    : loop_{loop}, warn_{std::move(warn)}, has_key_{key.has_value()}, daemon_{loop, std::move(options)} {
    if (!listening) return;
    server_.emplace(loop, std::move(listening), key, warn_).offer(Service::membership, [this](Client client) {
        screen(std::move(client));
    });
}

void EmbeddedDaemon::screen(Client client) {
    if (has_key_ && !client.has_key) {
        client.refuse(fmt::format("the job on {} requires its key; give every node the same --secret-file", this_host()));
    } else if (!admitted_ || client.route.within_host() || admitted_->contains(client.route.peer.address)) {
        daemon_.serve(std::move(client));
    } else if (lookups_pending_ > 0) {
        // A caller that gives up meanwhile is noticed once the daemon has it.
        client.link->stream().pause();
        waiting_.push_back(std::move(client));
    } else {
        client.refuse(fmt::format("{} is not the address of a host of the allocation, as {} resolves them; to join from there, give every node a --secret-file", client.route.peer.address.text(), this_host()));
    }
}

void EmbeddedDaemon::admit_only(std::vector<std::string> hosts) {
    std::erase(hosts, this_host());
    unresolved_hosts_ = std::move(hosts);
    admitted_.emplace();
    for (std::size_t started = 0; started < parallel_lookups; ++started) resolve_next();
}

void EmbeddedDaemon::resolve_next() {
    if (unresolved_hosts_.empty()) return;
    const std::string host = std::move(unresolved_hosts_.back());
    unresolved_hosts_.pop_back();
    ++lookups_pending_;
    lookup_deadline_.after(lookup_timeout, [this] { admit_everybody("its resolver does not answer"); });

    const auto slot = lookups_.emplace(lookups_.end());
    slot->emplace(loop_, host, [this, slot, host](const Resolution& found) {
        if (found.addresses.empty()) {
            admit_everybody(fmt::format("{} does not resolve", host));
            return;
        }
        if (admitted_) admitted_->insert(found.addresses.begin(), found.addresses.end());
        lookups_.erase(slot);
        resolve_next();
        if (--lookups_pending_ == 0) lookup_deadline_.cancel();
        screen_waiting();
    });
}

/// A cluster without a name service must still run its jobs.
void EmbeddedDaemon::admit_everybody(const std::string& why) {
    warn_(fmt::format("{} cannot tell the allocation's hosts from others, because {}; any host that knows the job's id may join, unless you give --secret-file", this_host(), why));
    admitted_.reset();
    lookups_.clear();
    lookup_deadline_.cancel();
    screen_waiting();
}

void EmbeddedDaemon::screen_waiting() {
    for (Client& client : std::exchange(waiting_, {})) {
        client.link->stream().resume();
        screen(std::move(client));
    }
}

}  // namespace dlaunch
