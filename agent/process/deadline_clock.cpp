#include "agent/process/deadline_clock.hpp"

#include <utility>

#include "agent/evidence/process_status.hpp"

namespace dlaunch {

DeadlineClock::DeadlineClock(EventLoop& loop, Duration timeout, std::function<void(Duration, TimePoint)> resumed)
    : timeout_{timeout}, resumed_{std::move(resumed)}, timer_{loop}, stays_awake_{must_stay_awake()} {}

TimePoint DeadlineClock::now() {
    const TimePoint time = Clock::now();
    if (const Duration pause = watch_.woke(time); pause > Duration::zero()) resumed_(pause, time);
    return time;
}

void DeadlineClock::wake_by(TimePoint deadline, Callback callback) {
    const TimePoint alarm = watch_.alarm_for(deadline, timeout_, Clock::now());
    timer_.at(alarm, std::move(callback));
    if (stays_awake_) continue_.at(alarm);
}

}  // namespace dlaunch
