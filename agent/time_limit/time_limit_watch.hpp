#pragma once

#include <functional>

#include "agent/process/keeper_messages.hpp"
#include "agent/time_limit/time_limit.hpp"
#include "common/os/blocking_call.hpp"
#include "common/protocol/control_messages.hpp"

namespace dlaunch {

/// What a job with --warn-before or --requeue is run with. The caller of the job owns it, and reads it afterwards.
struct FollowedLimit {
    TimeLimit limit;
    /// Blocks, and owns all that it touches.
    std::function<ScheduledJob()> ask_scheduler;
    /// Of peers that share an output, one tells of the limit.
    bool speaks = true;
    /// The scheduler has run this job before.
    bool was_requeued = false;
    /// The job's own, once there is one.
    std::optional<Verdict> verdict;
};

/// Keeps a TimeLimit up to date while a job runs, and carries out its steps.
class TimeLimitWatch {
public:
    struct Handlers {
        /// Fills in the state and the progress.
        std::function<void(JobSummary&)> describe;
        std::function<void(const SignalRanks&)> signal_ranks;
        std::function<void(const StopRequest&)> stop;
        std::function<void(const std::string&)> say;
    };

    TimeLimitWatch(EventLoop& loop, FollowedLimit& followed, Handlers handlers);

    /// Ends the watch, and gives the verdict to announce in place of the job's.
    [[nodiscard]] Verdict conclude(const Verdict& verdict);

private:
    void plan_question();
    void heard(const ScheduledJob& job);
    void take_step();
    void say(const std::string& line) const;

    FollowedLimit& followed_;
    TimeLimit& limit_;
    Handlers handlers_;
    Timer question_;
    BlockingCall asking_;
    Timer step_;
    bool has_complained_ = false;
};

}  // namespace dlaunch
