#include "rendezvousd/job/round_forming.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/suspension_watch.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_roll_call = 2s;
constexpr Duration roll_call_interval = 5s;

/// The time between counts of the nodes. Every agent hears each count, so a large job counts seldom.
Duration count_interval(int agents) { return 250ms * (1 + agents / 256); }

}  // namespace

void RoundForming::member_joined(const Membership& members, Duration join_timeout, TimePoint now) {
    if (state_ == State::gathering) {
        const int others = members.roster().size() - 1;
        if (others == 0) {
            waiting_since_ = now;
            join_deadline_ = never;
            next_roll_call_ = now + first_roll_call;
        }
        join_deadline_ = std::min(join_deadline_, now + join_timeout);
        if (now > waiting_since_ + first_roll_call) next_count_ = std::min(next_count_, now + count_interval(others));
    }
    review_size(members, now);
}

void RoundForming::review_size(const Membership& members, TimePoint now) {
    const JobSize size = members.settings().size();
    const Recovery& recovery = members.settings().recovery;
    const int usable = members.usable();
    if (state_ == State::gathering && usable > 0) {
        const bool all_here = members.roster().size() >= size.most + recovery.spares;
        last_call_ = all_here ? now : now + recovery.last_call;
    } else if (state_ == State::formed && usable > std::ssize(members.round())) {
        // Nodes tend to come in bunches, and each change costs every rank its start.
        last_call_ = usable == size.usable(size.most) ? now : now + recovery.last_call;
    }
}

void RoundForming::note_change(std::string why) {
    if (change_.empty()) change_ = std::move(why);
}

void RoundForming::regroup(Duration pause, int attempt, const Membership& members, Outbox& outbox, TimePoint now) {
    if (state_ != State::regrouping) {
        state_ = State::regrouping;
        waiting_since_ = now;
        pause_end_ = last_call_ = now + pause;
        for (const MemberId id : members.everybody())
            outbox.order(id, Standby{attempt, members.resilient(), members.is_spare(id), members.is_evicted(id)});
    }
    const Duration join_timeout = members.settings().join_timeout;
    join_deadline_ = std::max(pause_end_, now) + join_timeout;
    next_roll_call_ = now + roll_call_interval;
    if (members.usable() > 0) return;
    outbox.announce(members, fmt::format("{}\n{}; waiting {} for more", change_, describe_shortage(members),
                                         describe(join_timeout)));
}

RoundForming::Decision RoundForming::decide(const Membership& members, TimePoint now) {
    if (state_ == State::formed) return Decision::wait;
    const TimePoint earliest = state_ == State::gathering ? std::min(last_call_, join_deadline_) : pause_end_;
    if (now >= last_call_) last_call_ = never;
    if (members.usable() > 0) return now >= earliest ? Decision::form : Decision::wait;
    return now >= join_deadline_ ? Decision::give_up : Decision::wait;
}

void RoundForming::formed(std::size_t nodes_before, const Membership& members, Outbox& outbox) {
    state_ = State::formed;
    last_call_ = never;
    const std::string change = std::exchange(change_, {});
    if (change.empty()) return;
    const bool same_size = members.round().size() == nodes_before;
    outbox.announce(members,
                    fmt::format("{}\ngoing on with {}{}", change, count_of(std::ssize(members.round()), "node"),
                                same_size ? ", as before" : fmt::format(" in place of {}", nodes_before)));
}

Verdict RoundForming::timeout_verdict(const Membership& members) const {
    return {exit_code::deadline,
            fmt::format(
                "--join-timeout passed: {}; {}", describe_shortage(members),
                state_ == State::gathering ? "check that dlaunch was started there and can reach this job" : change_)};
}

void RoundForming::call_roll(const Membership& members, Outbox& outbox, TimePoint now) {
    if (now < std::min(next_roll_call_, next_count_)) return;
    const bool only_a_count = now < next_roll_call_;
    if (state_ == State::gathering || members.next_round().empty()) {
        const Duration waited = std::chrono::round<std::chrono::seconds>(now - waiting_since_);
        const std::string text = fmt::format("waiting for {}: {}", describe(waited), describe_shortage(members));
        outbox.tell_all(members, RollCall{text, only_a_count});
    }
    if (!only_a_count) next_roll_call_ = now + roll_call_interval;
    next_count_ = never;
}

bool RoundForming::take_last_call(TimePoint now) {
    if (now < last_call_) return false;
    last_call_ = never;
    return true;
}

void RoundForming::postpone(Duration pause) {
    postpone_by(pause, waiting_since_, pause_end_, join_deadline_, last_call_, next_roll_call_);
}

std::string RoundForming::describe_wait(const Membership& members) const {
    if (state_ == State::regrouping && !members.next_round().empty()) return "waiting to restart";
    return "waiting for nodes: " + describe_shortage(members);
}

std::string RoundForming::describe_shortage(const Membership& members) const {
    if (state_ == State::gathering) return members.roster().roll_call();
    const JobSize size = members.settings().size();
    const int needed = (size.least + size.multiple - 1) / size.multiple * size.multiple;
    return fmt::format("the job needs {} and has {}", count_of(needed, "node"), members.eligible());
}

TimePoint RoundForming::next_deadline() const {
    return state_ == State::formed ? last_call_ : std::min({join_deadline_, next_roll_call_, next_count_, last_call_});
}

}  // namespace dlaunch
