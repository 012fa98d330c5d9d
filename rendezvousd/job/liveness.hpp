#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// How long a keeper is given to kill its ranks once its lease has ended. It needs milliseconds on an idle node.
inline constexpr Duration kill_margin = 2s;

/// The daemon's side of the leases. A lease here runs from when a heartbeat arrived, and the agent's from
/// when it was sent, so a member's keeper has begun to kill its ranks by the time that it is declared lost.
class Liveness {
public:
    /// Starts a lease. A member with a zero timeout is never lost.
    void track(int member, Duration timeout, TimePoint now);
    void forget(int member);
    void heard_from(int member, TimePoint now);
    /// Takes a suspension of the daemon out of every lease, which only makes them outlast the agents' for longer.
    void postpone(Duration pause);

    /// Reports each silent member once, in the order of their deadlines.
    ///
    /// If everybody has fallen silent, it is likelier that the daemon was frozen or cut off. With
    /// `patient`, nobody is then lost, and all leases start afresh when the first member is heard again.
    [[nodiscard]] std::vector<int> advance_to(TimePoint now, bool patient);

    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] bool cut_off() const { return cut_off_; }
    [[nodiscard]] TimePoint last_heard() const { return last_heard_; }

private:
    struct Lease {
        Duration timeout;
        TimePoint end;
    };

    void renew(int member, Lease& lease, TimePoint now);

    std::map<int, Lease> leases_;
    std::set<std::pair<TimePoint, int>> by_end_;
    TimePoint last_heard_;
    bool cut_off_ = false;
};

}  // namespace dlaunch
