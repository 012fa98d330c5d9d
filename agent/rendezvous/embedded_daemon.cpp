#include "agent/rendezvous/embedded_daemon.hpp"

#include <utility>

#include "common/failure.hpp"
#include "common/net/name_lookup.hpp"
#include "common/os/await.hpp"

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
        client.refuse(
            fmt::format("the job on {} requires its key; give every node the same --secret-file", this_host()));
    } else if (!admitted_ || client.route.within_host() || admitted_->contains(client.route.peer.address)) {
        daemon_.serve(std::move(client));
    } else if (hosts_awaited_ > 0) {
        // A caller that gives up meanwhile is noticed once the daemon has it.
        client.link->stream().pause();
        waiting_.push_back(std::move(client));
    } else {
        client.refuse(
            fmt::format("{} is not the address of a host of the allocation, as {} resolves them; to join from there, "
                        "give every node a --secret-file",
                        client.route.peer.address.text(), this_host()));
    }
}

void EmbeddedDaemon::admit_only(std::vector<std::string> hosts) {
    std::erase(hosts, this_host());
    unresolved_hosts_ = std::move(hosts);
    admitted_.emplace();
    hosts_awaited_ = unresolved_hosts_.size();
    while (lookups_.size() < std::min(parallel_lookups, hosts_awaited_))
        lookups_.emplace_back(loop_).start(resolve_hosts());
}

Async<> EmbeddedDaemon::resolve_hosts() {
    while (!unresolved_hosts_.empty()) {
        const std::string host = std::move(unresolved_hosts_.back());
        unresolved_hosts_.pop_back();
        lookup_deadline_.after(lookup_timeout, [this] { admit_everybody("its resolver does not answer"); });
        const Resolution found = co_await look_up(loop_, host);
        if (found.addresses.empty()) {
            admit_everybody(fmt::format("{} does not resolve", host));
            co_return;
        }
        if (admitted_) admitted_->insert(found.addresses.begin(), found.addresses.end());
        if (--hosts_awaited_ == 0) lookup_deadline_.cancel();
        screen_waiting();
    }
}

/// A cluster without a name service must still run its jobs.
void EmbeddedDaemon::admit_everybody(const std::string& why) {
    warn_(
        fmt::format("{} cannot tell the allocation's hosts from others, because {}; any host that knows the job's id "
                    "may join, unless you give --secret-file",
                    this_host(), why));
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
