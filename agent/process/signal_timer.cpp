#include "agent/process/signal_timer.hpp"

#include <csignal>
#include <utility>

namespace dlaunch {
namespace {

/// A process that is stopped just after its SIGCONT has had no time to ask for the next one.
constexpr std::chrono::nanoseconds repeat_interval = 100ms;

}  // namespace

SignalTimer::~SignalTimer() {
    if (timer_) ::timer_delete(*timer_);
}

void SignalTimer::at(TimePoint time) {
    if (std::exchange(time_, time) == time) return;
    if (!timer_) {
        sigevent event{};
        event.sigev_notify = SIGEV_SIGNAL;
        event.sigev_signo = signal_;
        timer_t made{};
        if (::timer_create(CLOCK_MONOTONIC, &event, &made) != 0) return;
        timer_ = made;
    }
    const std::chrono::nanoseconds due = time == never ? 0ns : time.time_since_epoch();  // Zero disarms it.
    const itimerspec setting{.it_interval = {0, repeat_interval.count()}, .it_value = {due / 1s, (due % 1s).count()}};
    ::timer_settime(*timer_, TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace dlaunch
