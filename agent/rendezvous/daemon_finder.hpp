#pragma once

#include <list>
#include <optional>

#include "agent/rendezvous/embedded_daemon.hpp"
#include "agent/rendezvous/dial_failure.hpp"
#include "agent/plan/spec.hpp"
#include "common/net/dialer.hpp"
#include "common/net/name_lookup.hpp"

namespace dlaunch {

/// Gets an agent a link to its job's daemon, trying again until it has one. May embed the daemon.
class DaemonFinder {
public:
    struct Handlers {
        std::function<void(std::unique_ptr<Link>, const Welcome&)> found;
        std::function<void(const std::string& why, DialFailure)> failed;
        Warn warn;
    };

    DaemonFinder(EventLoop& loop, const AgentSpec& spec, std::optional<Key> key, Handlers handlers);

    void find();
    void stop();

    /// Null unless the daemon is in this process.
    [[nodiscard]] EmbeddedDaemon* embedded() { return embedded_ ? &*embedded_ : nullptr; }
    /// The daemon's address on the last link that worked.
    [[nodiscard]] const Address& reached() const { return reached_; }

private:
    void begin_round();
    void resolved(const std::string& host, const Resolution& resolution);
    void dial();
    void retry(const std::string& why, DialFailure failure);
    bool try_to_embed();
    void use_embedded();

    EventLoop& loop_;
    const AgentSpec& spec_;
    std::optional<Key> key_;
    Handlers handlers_;
    std::optional<EmbeddedDaemon> embedded_;
    bool searching_ = false;
    /// The job has a daemon in another process, so this one must never become a second.
    bool found_elsewhere_ = false;
    Address reached_ = Address::loopback();

    std::list<NameLookup> lookups_;
    std::size_t lookups_pending_ = 0;
    std::vector<Address> addresses_;
    std::string lookup_error_;
    std::string bind_error_;
    std::optional<Dialer> dialer_;
    Duration pause_{};
    Timer next_step_;
};

/// "node rank 0 at node01:29500", for messages.
[[nodiscard]] std::string describe_daemon(const Rendezvous& rendezvous);

}  // namespace dlaunch
