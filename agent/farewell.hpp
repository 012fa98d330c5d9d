#pragma once

#include <optional>

#include "agent/console.hpp"
#include "common/job_messages.hpp"

namespace dlaunch {

/// The end of a process that has a console: it prints the verdict, and stops the loop once all is written.
class Farewell {
public:
    /// A job that was told to stop waits only `patience` for a reader that has stalled.
    Farewell(EventLoop& loop, Console& console, Duration patience)
        : loop_{loop}, console_{console}, patience_{patience}, deadline_{loop} {}

    void announce(const Verdict& verdict, bool aloud);
    void leave();

    void told_to_stop(const StopRequest& request);

    [[nodiscard]] int exit_code() const { return exit_code_.value_or(0); }

private:
    EventLoop& loop_;
    Console& console_;
    Duration patience_;
    bool told_to_stop_ = false;
    std::optional<int> exit_code_;
    Timer deadline_;
};

}  // namespace dlaunch
