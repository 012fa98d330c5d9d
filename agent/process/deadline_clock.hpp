#pragma once

#include <csignal>
#include <functional>

#include "agent/process/signal_timer.hpp"
#include "common/os/event_loop.hpp"
#include "common/suspension_watch.hpp"

namespace dlaunch {

/// The clock and the timer of a class that decides. It tells that class of a suspension before any later event.
class DeadlineClock {
public:
    /// `timeout`: what a suspension must not use up unnoticed. `resumed` gets the length of one, and the time.
    DeadlineClock(EventLoop& loop, Duration timeout, std::function<void(Duration, TimePoint)> resumed);

    /// The time of an event.
    [[nodiscard]] TimePoint now();
    /// Calls back at the deadline, or earlier.
    void wake_by(TimePoint deadline, Callback callback);

private:
    Duration timeout_;
    std::function<void(Duration, TimePoint)> resumed_;
    SuspensionWatch watch_;
    Timer timer_;
    bool stays_awake_;
    SignalTimer continue_{SIGCONT};
};

}  // namespace dlaunch
