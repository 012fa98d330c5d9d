#pragma once

#include <optional>

#include "agent/plan/spec.hpp"
#include "agent/rendezvous/dial_failure.hpp"
#include "agent/rendezvous/embedded_daemon.hpp"
#include "agent/rendezvous/etcd_meeting.hpp"
#include "common/net/leader_search.hpp"

namespace dlaunch {

/// With several daemons, an agent must learn soon that its leader is silent, however long its lease is.
inline constexpr Duration leader_heartbeat_interval = 2s;

/// Gets an agent a link to its job's daemon, trying again until it has one. May embed the daemon.
class DaemonFinder {
public:
    struct Handlers {
        std::function<void(std::unique_ptr<Link>, const Welcome&)> found;
        std::function<void(const std::string& why, DialFailure)> failed;
        Warn warn;
        /// The daemon that was found is silent, and another leads. The next `find` has that one at once.
        std::function<void(const std::string& why)> superseded;
    };

    DaemonFinder(EventLoop& loop, const AgentSpec& spec, std::optional<Key> key, OpenTunnel tunnel, Handlers handlers);

    void find();
    void stop();
    /// While the leader of several daemons says nothing, the others are called.
    void heard_from_daemon();
    /// Calls back when the other nodes no longer need an embedded daemon, and nothing in etcd leads to it.
    void when_free_to_exit(Callback done);

    /// Null unless the daemon is in this process.
    [[nodiscard]] EmbeddedDaemon* embedded() { return embedded_ ? &*embedded_ : nullptr; }
    /// The daemon's address on the last link that worked.
    [[nodiscard]] const Address& reached() const { return reached_.address; }
    /// Whether this agent could embed the daemon and was on its host, when that was last looked up.
    [[nodiscard]] bool endpoint_is_here() const { return endpoint_is_here_; }

private:
    void find_leader();
    void look_for_successor();
    [[nodiscard]] Hello hello() const;

    Async<> search();
    Async<> search_through_etcd();
    /// Returns null if this peer has no port to offer, and has said so.
    EtcdMeeting* prepare_meeting();
    Async<> call_first_peer(FirstPeer first);
    void use_dialed(Dialed dialed);
    /// Whether the daemon may have refused only because this call came over another network than the one that the
    /// allocation's names resolve to. Without a key, it knows the job's hosts by those addresses alone.
    [[nodiscard]] bool may_be_on_second_network(const std::vector<DialError>& errors) const;
    /// Calls the daemon's port on the hosts of the allocation.
    Async<Dialed> dial_by_host_names();
    /// Whether this agent is on the daemon's host, and may be the one to embed it.
    [[nodiscard]] bool may_embed_at(const std::vector<Address>& addresses) const;
    [[nodiscard]] DialPlan plan_dial(const std::vector<Address>& addresses) const;
    void report_failure(const std::vector<DialError>& errors) const;
    bool try_to_embed();
    void embed(UniqueFd socket);
    void use_embedded();

    EventLoop& loop_;
    const AgentSpec& spec_;
    std::optional<Key> key_;
    /// If there is one, it stands in for the hosts and ports of the spec.
    OpenTunnel tunnel_;
    Handlers handlers_;
    std::optional<EmbeddedDaemon> embedded_;
    /// When the daemon was last reached in another process. This one must then never become a second.
    std::optional<TimePoint> found_elsewhere_;
    SocketAddress reached_{Address::loopback()};
    bool endpoint_is_here_ = false;

    std::string bind_error_;
    Coroutine search_;
    Timer next_step_;

    LeaderSearch leader_search_{loop_};
    std::optional<Dialed> successor_;

    std::optional<EtcdMeeting> meeting_;
    /// The port that this peer publishes in etcd, until it knows who is first.
    UniqueFd offered_port_;
    TimePoint refused_since_ = never;
};

/// "node rank 0 at node01:29500", for messages.
[[nodiscard]] std::string describe_daemon(const Rendezvous& rendezvous);

}  // namespace dlaunch
