#include "launcher/fan_out/startup_watchdog.hpp"

#include <unistd.h>

#include <optional>

#include "agent/process/job_signals.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/readiness.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {
namespace {

/// A start-up that is merely slow gets this long to stop in good order.
constexpr Duration startup_grace = 10s;

[[noreturn]] void abandon_startup(int signal) {
    if (becomes_ready(STDERR_FILENO, POLLOUT, Clock::now())) {
        Log{"dlaunch"}.say(fmt::format(
            "stopped by {} to dlaunch on {}, which was stuck in its start-up; look for a file system that hangs there",
            signal_name(signal), this_host()));
    }
    ::_exit(exit_code::of_signal(signal));
}

}  // namespace

StartupWatchdog::StartupWatchdog(const std::vector<int>& stop_signals) {
    const auto watch = [cancelled = cancelled_.get_future().share(), signals = stopping_signals(stop_signals)] {
        // Waiting for the signal would take it from the loop.
        std::optional<int> signal;
        while (cancelled.wait_for(signal ? startup_grace : 250ms) == std::future_status::timeout) {
            if (signal) abandon_startup(*signal);
            signal = pending_signal(signals);
        }
    };
    thread_ = start_thread("watch for signals", watch);
}

void StartupWatchdog::cancel() {
    if (!thread_.joinable()) return;
    cancelled_.set_value();
    thread_.join();
}

}  // namespace dlaunch
