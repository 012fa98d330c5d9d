#pragma once

#include <future>
#include <thread>
#include <vector>

namespace dlaunch {

/// Obeys a held stop signal before the launcher's loop runs, if the start-up is stuck on a hung mount. It then ends the
/// process from a thread of its own.
class StartupWatchdog {
public:
    explicit StartupWatchdog(const std::vector<int>& stop_signals);
    ~StartupWatchdog() { cancel(); }
    StartupWatchdog(const StartupWatchdog&) = delete;
    StartupWatchdog& operator=(const StartupWatchdog&) = delete;

    /// The loop is about to run.
    void cancel();

private:
    std::promise<void> cancelled_;
    std::thread thread_;
};

}  // namespace dlaunch
