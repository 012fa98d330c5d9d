#pragma once

#include <algorithm>

#include "common/time.hpp"

namespace dlaunch {

/// Notices silence on the link between a launcher and an agent, each of which sends a heartbeat at every tick.
/// It counts its own ticks and not the clock, so a process that was itself suspended blames nobody.
class LinkHeartbeat {
public:
    [[nodiscard]] static Duration interval(Duration heartbeat_timeout) {
        return std::max<Duration>(heartbeat_timeout / 4, 1ms);
    }

    void heard() { quiet_ticks_ = 0; }

    /// Returns false once the other end is lost. That takes a little longer than a lease, so that the
    /// daemon, where it can tell, speaks first.
    [[nodiscard]] bool tick() { return ++quiet_ticks_ <= 5; }

private:
    int quiet_ticks_ = 0;
};

}  // namespace dlaunch
