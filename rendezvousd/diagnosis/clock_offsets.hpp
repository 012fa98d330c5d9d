#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "common/time.hpp"

namespace dlaunch {

/// Turns a time on a host's own clock into one on the daemon's. The clocks need not agree: the message that came
/// fastest of late shows how they differ.
class ClockOffsets {
public:
    /// Notes a message that has just come, and was sent at that count of the host's steady clock. Returns when that
    /// was.
    TimePoint heard(const std::string& host, std::int64_t sent_at, TimePoint now);

private:
    /// The least differences of this period and of the one before. Older ones would hide a clock's drift.
    struct Offset {
        Clock::duration current{};
        Clock::duration previous{};
        TimePoint period_began;
    };

    std::map<std::string, Offset> by_host_;
};

}  // namespace dlaunch
