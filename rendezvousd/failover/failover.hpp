#pragma once

#include "common/net/listener.hpp"
#include "rendezvousd/failover/elector.hpp"
#include "rendezvousd/failover/etcd_database.hpp"
#include "rendezvousd/failover/log_follower.hpp"

namespace dlaunch {

/// Has a daemon serve while it leads. At other times it closes every connection at once, so that clients move on.
class Failover {
public:
    struct Handlers {
        /// Gets the port and the saved state. It throws a Failure if that cannot be read.
        std::function<void(UniqueFd, std::vector<JournalEntry>)> serve;
        /// The service must be gone when this returns.
        Callback stop_serving;
        /// `status` or `trouble` has changed.
        Callback changed;
        Warn warn;
    };

    /// Throws a Failure if a file for TLS cannot be used.
    Failover(EventLoop& loop, UniqueFd listening, const EtcdSettings& settings, Handlers handlers);

    /// Whether the service may answer at this very moment. Once this is false, `stop_serving` follows.
    [[nodiscard]] bool leads() const { return state_ == State::leading && elector_.term() == term_; }
    /// Null unless it leads.
    [[nodiscard]] Journal* journal() { return database_ ? &database_->journal() : nullptr; }
    /// Its part, and what it waits for.
    [[nodiscard]] std::string status() const;
    /// Empty if it can do its part.
    [[nodiscard]] std::string trouble() const;

    /// For the end of the process: stops serving, and lets a standby take over at once. It blocks for a moment.
    void resign();

private:
    enum class State { standing_by, loading, leading };

    void follow_election();
    void lead(std::vector<JournalEntry> saved);
    void stand_by();
    void tell_of_change();

    EventLoop& loop_;
    UniqueFd listening_;
    Handlers handlers_;
    Elector elector_;
    State state_ = State::standing_by;
    std::int64_t term_ = 0;
    std::optional<Listener> turning_away_;
    std::optional<LogFollower> follower_;
    std::optional<EtcdDatabase> database_;
    std::string write_trouble_;
    std::string told_;
};

}  // namespace dlaunch
