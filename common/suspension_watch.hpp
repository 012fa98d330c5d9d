#pragma once

#include <algorithm>
#include <utility>

#include "common/time.hpp"

namespace dlaunch {

/// Tells a process that it was suspended, by how late it is for its alarm. Signals cannot tell it: SIGSTOP is never
/// seen, and a cgroup is frozen and thawed without any.
class SuspensionWatch {
public:
    /// When to wake for `deadline`. That is at most a third of `timeout` away, so that no suspension can take more than
    /// half of `timeout` unnoticed. An earlier alarm stays, since most events only push a deadline back.
    [[nodiscard]] TimePoint alarm_for(TimePoint deadline, Duration timeout, TimePoint now) {
        if (deadline == never) return alarm_ = never;
        if (alarm_ == never) {
            awake_at_ = now;
            alarm_ = now + std::max<Duration>(timeout / 3, 1ms);
        }
        tolerance_ = std::clamp<Duration>(timeout / 6, 100ms, 1s);
        return alarm_ = std::min(alarm_, std::max(deadline, now));
    }

    /// Call it before handling any event. After a suspension it gives the time since the event before, and else zero.
    [[nodiscard]] Duration woke(TimePoint now) {
        const TimePoint before = std::exchange(awake_at_, now);
        if (now < alarm_) return {};
        const bool is_late = now > std::exchange(alarm_, never) + tolerance_;
        return is_late ? std::chrono::ceil<Duration>(now - before) : Duration{};
    }

private:
    TimePoint alarm_ = never;
    TimePoint awake_at_;
    /// How late a busy machine may make it.
    Duration tolerance_{};
};

/// Moves deadlines, and times from which a wait counts, past a suspension. One that is `never` stays so.
template <class... Times>
void postpone_by(Duration pause, Times&... times) {
    ((times = times == never ? never : times + pause), ...);
}

}  // namespace dlaunch
