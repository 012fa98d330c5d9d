#pragma once

#include <ctime>
#include <optional>

#include "common/time.hpp"

namespace dlaunch {

/// Has the kernel send this process a signal at a given time, which works even while it is stopped or blocked.
/// The signal is repeated until another time is set.
class SignalTimer {
public:
    explicit SignalTimer(int signal) : signal_{signal} {}
    ~SignalTimer();
    SignalTimer(const SignalTimer&) = delete;
    SignalTimer& operator=(const SignalTimer&) = delete;

    /// Replaces the earlier time. It does nothing at the limit on pending signals, where there is no timer to be had.
    void at(TimePoint time);

private:
    int signal_;
    std::optional<timer_t> timer_;
    TimePoint time_ = never;
};

}  // namespace dlaunch
