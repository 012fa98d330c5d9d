#pragma once

#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// An agent's waits for a daemon that it has not reached, has lost, or that holds an order back: how long each lasts,
/// when to speak of it, and what to say when it is over.
class DaemonWait {
public:
    /// What the agent still needs of the daemon, which decides how long it waits.
    enum class Need {
        order,
        /// The job has succeeded, and only the daemon's history is at stake.
        record,
        /// The agent knows its exit code, and only wants the daemon to hear of it.
        notice,
    };

    /// The wait for the first link begins. `daemon_name` completes "waiting for ...".
    DaemonWait(const Join& join, std::string daemon_name, TimePoint now);

    /// For a node that is out of the job: --join-timeout begins anew.
    void restart(TimePoint now) { started_ = now; }
    /// Waits for a first order, until --join-timeout has passed since the start.
    void await_first_order(TimePoint now);
    /// Waits for a daemon that was lost. A new link does not start this afresh, since a daemon may take calls and
    /// answer none.
    void await_return(Need need, TimePoint now);
    void await_notice(TimePoint now);
    /// Waits, without a limit, for a daemon that waits for the other nodes.
    void await_other_nodes(TimePoint now);
    void give_up(TimePoint now) { give_up_at_ = now; }
    void lift_limit() { give_up_at_ = never; }
    void end_notes() { next_note_ = never; }

    /// Takes a message of the daemon's other than a Delayed.
    void heard(const JobMessage& message);
    /// Returns whether the reason is news.
    [[nodiscard]] bool delayed(const Delayed& delay, TimePoint now);
    void postpone(Duration pause);

    [[nodiscard]] TimePoint give_up_at() const { return give_up_at_; }
    /// When to stop waiting for an order that the daemon holds back. Running ranks need only one that would end them.
    [[nodiscard]] TimePoint end_of_delay(Need need, bool ranks_run) const;
    [[nodiscard]] TimePoint next_note() const { return next_note_; }
    [[nodiscard]] Duration left_to_join(TimePoint now) const { return time_until(started_ + join_timeout_, now); }
    [[nodiscard]] std::string delay_reason() const { return delay_.value_or(Delayed{}).reason; }
    /// The note that is due. `error` says why there is no link, if there is none.
    [[nodiscard]] std::string take_note(const std::optional<std::string>& error, TimePoint now);

    [[nodiscard]] Verdict never_reached(const std::string& why) const;
    [[nodiscard]] Verdict lost(const std::string& why) const;
    [[nodiscard]] Verdict delayed_too_long() const;
    /// For a node whose own ranks succeeded, and which cannot learn how the others did.
    [[nodiscard]] Verdict unconfirmed_success(const std::string& why) const;

private:
    [[nodiscard]] Duration limit(Need need) const;

    std::string host_;
    std::string daemon_name_;
    Duration join_timeout_;
    Duration heartbeat_timeout_;
    /// When the wait for the present round began.
    TimePoint started_;
    TimePoint give_up_at_;
    TimePoint next_note_;
    /// When the daemon was lost, if it has said nothing since.
    TimePoint lost_since_ = never;
    /// What the daemon has said of an order that has not come yet, and when it first did.
    std::optional<Delayed> delay_;
    TimePoint delayed_since_;
};

}  // namespace dlaunch
