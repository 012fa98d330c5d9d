#pragma once

#include <map>
#include <optional>
#include <vector>

#include "agent/process/keeper_messages.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The usual signals that stop a job, and those of --signals-to-handle.
[[nodiscard]] std::vector<int> stopping_signals(const std::vector<int>& stop_signals);
/// Those, and the ones that are passed on to the ranks.
[[nodiscard]] std::vector<int> job_signals(const std::vector<int>& stop_signals);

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
    /// For a launched agent: its launcher gets USR1 and USR2 from PBS and Grid Engine too, and passes them on.
    void leave_scheduler_warnings_to_launcher() { has_launcher_ = true; }

private:
    void receive(ReceivedSignal signal);
    /// Whether this USR1 or USR2 is one that reaches the ranks by another way.
    [[nodiscard]] bool is_repeat(ReceivedSignal signal);

    EventLoop& loop_;
    std::function<void(const StopRequest&)> stop_;
    std::function<void(const SignalRanks&)> signal_ranks_;
    std::vector<int> stop_signals_;
    int interrupts_ = 0;
    bool has_launcher_ = false;
    /// For each signal, until when Grid Engine's is the one that was passed on already.
    std::map<int, TimePoint> warned_until_;
    std::optional<SignalWatch> watch_;
};

}  // namespace dlaunch
