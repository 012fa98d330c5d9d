#pragma once

#include <optional>
#include <string>

#include "rendezvousd/job/outbox.hpp"

namespace dlaunch {

/// Decides when a job's next round forms, or when waiting for it is over, and tells the agents what it waits for.
///
///     gathering -> formed <-> regrouping
class RoundForming {
public:
    enum class State { gathering, formed, regrouping };
    enum class Decision { wait, form, give_up };

    RoundForming() = default;
    /// For a restored job, which has had a round. `change` is as in `note_change`.
    explicit RoundForming(std::string change) : state_{State::formed}, change_{std::move(change)} {}

    /// Takes note of an agent that has just been added to the members, and of how long it is willing to wait.
    void member_joined(const Membership& members, Duration join_timeout, TimePoint now);
    /// Sets when the round may form, or grow, with the members that there are now.
    void review_size(const Membership& members, TimePoint now);
    /// Says why the next round has other members. The first reason stays.
    void note_change(std::string why);
    /// Ends the round, if that has not been done, and waits at least `pause` for the next. `attempt` is the latest.
    void regroup(Duration pause, int attempt, const Membership& members, Outbox& outbox, TimePoint now);

    [[nodiscard]] Decision decide(const Membership& members, TimePoint now);
    /// Follows `Decision::form`, and announces a change of members.
    void formed(std::size_t nodes_before, const Membership& members, Outbox& outbox);
    /// The job's verdict after `Decision::give_up`.
    [[nodiscard]] Verdict timeout_verdict(const Membership& members) const;
    /// Tells the agents who is missing, if that is due.
    void call_roll(const Membership& members, Outbox& outbox, TimePoint now);
    /// Whether the time has come for a formed round to grow. It is true once for each such time.
    [[nodiscard]] bool take_last_call(TimePoint now);
    void postpone(Duration pause);

    [[nodiscard]] State state() const { return state_; }
    [[nodiscard]] const std::string& change() const { return change_; }
    /// "waiting to restart", or "waiting for nodes" and which.
    [[nodiscard]] std::string describe_wait(const Membership& members) const;
    [[nodiscard]] TimePoint next_deadline() const;

private:
    [[nodiscard]] std::string describe_shortage(const Membership& members) const;

    State state_ = State::gathering;
    std::string change_;
    TimePoint waiting_since_;
    TimePoint pause_end_;
    TimePoint join_deadline_ = never;
    /// When the round forms, or grows, with those that have come.
    TimePoint last_call_ = never;
    TimePoint next_roll_call_ = never;
    /// When displays that count the nodes are next brought up to date, between roll calls.
    TimePoint next_count_ = never;
};

}  // namespace dlaunch
