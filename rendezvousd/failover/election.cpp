#include "rendezvousd/failover/election.hpp"

#include <algorithm>

namespace dlaunch {

Election::Request Election::ask(TimePoint now) {
    using enum Request::Kind;
    if (term(now) != 0) owed_wait_ = {};
    if (!holds(now)) term_ = 0;
    asked_at_ = now;
    asked_ = now >= claim_at_ ? claim : look;
    if (term_ != 0) asked_ = renew;
    Request request{asked_, seen_.value_or(LeaderRecord{})};
    // The wait stays owed if the answer is lost, since the claim may have succeeded.
    if (asked_ == claim && request.expected.renewal == 0) owed_wait_ = std::max(owed_wait_, patience_);
    return request;
}

void Election::answered(const Answer& answer, TimePoint now) {
    using enum Request::Kind;
    const TimePoint lease_end = asked_at_ + lease_;
    if (asked_ == claim && answer.succeeded) {
        term_ = answer.record.term;
        // Nothing is owed to a leader whose renewals have come into view since.
        const LeaderRecord before = seen_.value_or(LeaderRecord{});
        if (before.renewal != 0 && before.holder != id_) owed_wait_ = {};
        serves_from_ = now + owed_wait_;
        held_until_ = lease_end;
    } else if (asked_ == renew && answer.succeeded && holds(now)) {
        held_until_ = std::max(held_until_, lease_end);
    } else {
        term_ = 0;
    }
    observe(answer.record, now);
    if (asked_ != look) full_ = answer.full;
    // Once there is room again, the leader is to have the first turn.
    if (answer.full) claim_at_ = std::max(claim_at_, now + lease_);
}

void Election::observe(const LeaderRecord& record, TimePoint now) {
    if (seen_ == record) return;
    if (record.term != 0) {
        // A tenth more, for clocks that differ in speed.
        patience_ = record.holder.empty() || record.holder == id_ ? Duration{} : record.lease + record.lease / 10;
    } else if (seen_) {
        patience_ = std::max(patience_, lease_);  // Somebody has deleted the keys, and their holder may not know yet.
    }
    seen_ = record;
    claim_at_ = now + patience_;
    full_ = record.renewal == 0 && !record.holder.empty();
}

TimePoint Election::next_request() const {
    if (term_ != 0) return asked_at_ + lease_ / 10;
    const TimePoint next_look = asked_at_ + std::min<Duration>(lease_ / 20, 250ms);
    return claim_at_ > asked_at_ ? std::min(claim_at_, next_look) : next_look;
}

std::int64_t Election::term(TimePoint now) const { return holds(now) && now >= serves_from_ ? term_ : 0; }

TimePoint Election::next_change(TimePoint now) const {
    if (!holds(now)) return never;
    return now < serves_from_ ? serves_from_ : held_until_;
}

std::optional<LeaderRecord> Election::other_leader() const {
    return seen_ && !seen_->holder.empty() && seen_->holder != id_ ? seen_ : std::nullopt;
}

}  // namespace dlaunch
