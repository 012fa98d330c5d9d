#include "rendezvousd/diagnosis/clock_offsets.hpp"

#include <algorithm>

namespace dlaunch {

TimePoint ClockOffsets::heard(const std::string& host, std::int64_t sent_at, TimePoint now) {
    constexpr Duration period = 1min;
    constexpr std::int64_t latest = INT64_MAX / 4;
    const Clock::duration difference =
        now.time_since_epoch() - Clock::duration{std::clamp<std::int64_t>(sent_at, 0, latest)};
    Offset& offset = by_host_.try_emplace(host, Offset{difference, difference, now}).first->second;
    if (now - offset.period_began >= period) offset = {difference, offset.current, now};
    offset.current = std::min(offset.current, difference);
    // Two machines of one name have clocks that differ by more than any delay.
    const Clock::duration delay = difference - std::min(offset.current, offset.previous);
    return delay < period ? now - delay : now;
}

}  // namespace dlaunch
