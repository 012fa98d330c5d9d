#pragma once

#include <list>
#include <optional>
#include <set>

#include "common/os/coroutine.hpp"
#include "rendezvousd/server/daemon.hpp"

namespace dlaunch {

/// The daemon of one job, inside the launcher or one of the peers.
class EmbeddedDaemon {
public:
    /// Without a socket it serves only the agent in this process.
    EmbeddedDaemon(EventLoop& loop, UniqueFd listening, const std::optional<Key>& key, Daemon::Options options,
                   Warn warn);

    /// For a port without a key: from now on, only these hosts may join.
    void admit_only(std::vector<std::string> hosts);

    [[nodiscard]] Daemon& daemon() { return daemon_; }
    /// Null without a socket. Other services may be offered on the same port.
    [[nodiscard]] Server* server() { return server_ ? &*server_ : nullptr; }

private:
    void screen(Client client);
    /// Several of these share out the hosts.
    Async<> resolve_hosts();
    void admit_everybody(const std::string& why);
    void screen_waiting();

    EventLoop& loop_;
    Warn warn_;
    bool has_key_;
    Daemon daemon_;
    std::optional<Server> server_;

    std::vector<std::string> unresolved_hosts_;
    std::list<Coroutine> lookups_;
    std::size_t hosts_awaited_ = 0;
    std::optional<std::set<Address>> admitted_;
    /// Callers whose address may yet turn out to be one of the hosts'.
    std::list<Client> waiting_;
    Timer lookup_deadline_{loop_};
};

}  // namespace dlaunch
