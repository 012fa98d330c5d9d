#pragma once

#include <optional>
#include <vector>

#include "agent/keeper_messages.hpp"
#include "common/job_messages.hpp"
#include "common/signals.hpp"

namespace dlaunch {

/// Makes the process safe from the signals that concern a job, until a JobSignals picks them up.
/// Call it before any fork or thread.
void hold_job_signals();

/// Tells the signals that stop a job from those that are only passed on.
class JobSignals {
public:
    JobSignals(EventLoop& loop, std::function<void(const StopRequest&)> stop,
               std::function<void(const NudgeRanks&)> nudge);

private:
    void receive(ReceivedSignal signal);

    std::function<void(const StopRequest&)> stop_;
    std::function<void(const NudgeRanks&)> nudge_;
    int interrupts_ = 0;
    SignalWatch watch_;
};

}  // namespace dlaunch
