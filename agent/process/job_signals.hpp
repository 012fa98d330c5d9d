#pragma once

#include <optional>
#include <vector>

#include "agent/process/keeper_messages.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The usual signals that stop a job, and those of --signals-to-handle.
[[nodiscard]] std::vector<int> stopping_signals(const std::vector<int>& stop_signals);

/// Makes the process safe from the signals that concern a job, until a JobSignals picks them up.
/// Call it before any fork or thread.
void hold_job_signals(const std::vector<int>& stop_signals = {});

/// Tells the signals that stop a job from those that are only passed on.
class JobSignals {
public:
    JobSignals(EventLoop& loop, std::function<void(const StopRequest&)> stop,
               std::function<void(const SignalRanks&)> signal_ranks, const std::vector<int>& stop_signals = {});

    /// These stop the job too, as with --signals-to-handle.
    void stop_on(const std::vector<int>& signals);

private:
    void receive(ReceivedSignal signal);

    EventLoop& loop_;
    std::function<void(const StopRequest&)> stop_;
    std::function<void(const SignalRanks&)> signal_ranks_;
    std::vector<int> stop_signals_;
    int interrupts_ = 0;
    std::optional<SignalWatch> watch_;
};

}  // namespace dlaunch
