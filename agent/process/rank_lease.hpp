#pragma once

#include "common/time.hpp"

namespace dlaunch {

/// A keeper's decisions about its ranks' lease. It has no processes and no clock.
///
/// The ranks run only while the lease does. They die at its end, unless it ended because the node was suspended. The
/// whole job may have been, so they are then held stopped until the daemon renews the lease, or fails to.
class RankLease {
public:
    enum class State { valid, held, over };

    /// Without `may_hold` the ranks die at the end, suspended or not. A lease from after a suspension outlasts the
    /// hold, and so ends it.
    void renew(TimePoint end, Duration length, bool may_hold);
    /// The node has been suspended up to now, so the agent has had no chance to renew the lease.
    void suspended(TimePoint now);
    /// The daemon has hung up, as it does on a node that it has given up.
    void revoke() { hold_end_ = {}; }

    /// Ranks that have no lease may always run.
    [[nodiscard]] State state(TimePoint now) const;
    /// When the state changes, if no event comes first.
    [[nodiscard]] TimePoint next_change(TimePoint now) const;
    [[nodiscard]] bool exists() const { return end_ != never; }
    [[nodiscard]] Duration length() const { return length_; }

private:
    TimePoint end_ = never;
    Duration length_{};
    bool may_hold_ = false;
    TimePoint hold_end_;
};

}  // namespace dlaunch
