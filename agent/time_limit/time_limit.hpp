#pragma once

#include <csignal>
#include <optional>
#include <string_view>

#include "agent/time_limit/scheduled_job.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

namespace exit_code {
/// Under --requeue, the ranks have stopped with work left. It is EX_TEMPFAIL of sysexits.h.
inline constexpr int unfinished = 75;
}  // namespace exit_code

/// From --warn-before and --requeue.
struct TimeLimitPolicy {
    std::optional<Duration> warn_before;
    int signal = SIGUSR1;
    /// The most times that the job goes back into the queue.
    std::optional<int> requeues;
};

/// Decides when the ranks are warned that their allocation ends, and whether they have ended because of that.
/// It has no clock, and asks no scheduler.
class TimeLimit {
public:
    /// `peers`: how many dlaunch processes follow this job's limit, each for its own ranks.
    TimeLimit(TimeLimitPolicy policy, int peers, TimePoint started)
        : policy_{policy}, peers_{peers}, started_{started} {}

    [[nodiscard]] const TimeLimitPolicy& policy() const { return policy_; }

    /// An answer of the scheduler's. One with an error changes nothing.
    void heard(const ScheduledJob& job, TimePoint now);
    /// When to ask it next. `wall_clock` is the time since 1970.
    [[nodiscard]] TimePoint next_question(TimePoint now, Duration wall_clock) const;

    /// When the warning is due, which may be past.
    [[nodiscard]] TimePoint warning_time() const;
    [[nodiscard]] Duration time_left(TimePoint now) const { return time_until(end_, now); }

    enum class Step { none, signal_ranks, stop_job };
    /// Call it from `warning_time` on, again and again. `state` is "running", "waiting" or the like.
    [[nodiscard]] Step take_step(std::string_view state, int attempt, TimePoint now);
    /// The request that `Step::stop_job` stands for.
    [[nodiscard]] static StopRequest stop_request();

    /// Whether the job has ended as it did because its time is running out.
    [[nodiscard]] bool has_cut_short(const Verdict& verdict) const;
    /// The same for preemption, given what the scheduler says after the job's end.
    [[nodiscard]] static bool was_preempted(const Verdict& verdict, const ScheduledJob& job);
    /// A peer may have warned its ranks a moment sooner than this one would have, and they may have told the others.
    void assume_warned_if_due(TimePoint now);

private:
    TimeLimitPolicy policy_;
    int peers_;
    TimePoint started_;
    TimePoint end_ = never;
    /// When to warn of a preemption.
    TimePoint preemption_warning_ = never;
    bool has_warned_ = false;
    bool has_stopped_ = false;
    /// The attempt whose ranks have been warned of the present limit.
    std::optional<int> warned_attempt_;
};

}  // namespace dlaunch
