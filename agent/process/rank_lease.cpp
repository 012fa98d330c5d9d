#include "agent/process/rank_lease.hpp"

namespace dlaunch {

void RankLease::renew(TimePoint end, Duration length, bool may_hold) {
    end_ = end;
    length_ = length;
    may_hold_ = may_hold;
    if (!may_hold) revoke();
}

void RankLease::suspended(TimePoint now) {
    if (may_hold_) hold_end_ = now + length_;
}

RankLease::State RankLease::state(TimePoint now) const {
    if (now < end_) return State::valid;
    return now < hold_end_ ? State::held : State::over;
}

TimePoint RankLease::next_change(TimePoint now) const {
    if (now < end_) return end_;
    return now < hold_end_ ? hold_end_ : never;
}

}  // namespace dlaunch
