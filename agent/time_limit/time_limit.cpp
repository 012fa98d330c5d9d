#include "agent/time_limit/time_limit.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

constexpr Duration shortest_interval = 5s;
constexpr Duration usual_interval = 30s;
/// Each further group of this many peers makes them all ask less often.
constexpr int peers_per_interval = 64;
/// One more question comes this long before the warning, in case the limit has just been raised.
constexpr Duration last_question = 3s;
/// Answers about one limit differ by their rounding and their delay. Schedulers change a limit by more.
constexpr Duration same_limit = 30s;
/// Ranks that were warned as they start would have no handler yet.
constexpr Duration startup_time = 2min;
/// Slurm tells of a preemption a moment before its TERM has stopped the job, which then needs no warning.
constexpr Duration term_delay = 3s;

/// It follows the host in a request to stop, and so comes back in the verdict of every node.
constexpr std::string_view for_time_limit = ", for the job's time limit";

}  // namespace

void TimeLimit::heard(const ScheduledJob& job, TimePoint now) {
    if (!job.error.empty()) return;
    end_ = job.time_left ? now + std::min(*job.time_left, longest_duration) : never;
    preemption_warning_ = job.preempted ? std::min(preemption_warning_, now + term_delay) : never;
    if (warning_time() > now + same_limit) warned_attempt_.reset();
}

TimePoint TimeLimit::next_question(TimePoint now, Duration wall_clock) const {
    const Duration interval = std::clamp(policy_.warn_before.value_or(0s) / 4, shortest_interval, usual_interval) *
                              (1 + (peers_ - 1) / peers_per_interval);
    // By the wall clock, so that all peers learn of a change together.
    const TimePoint regular = now + interval - wall_clock % interval;
    const TimePoint last = warning_time() - last_question;
    return last > now + last_question ? std::min(regular, last) : regular;
}

TimePoint TimeLimit::warning_time() const {
    if (!policy_.warn_before) return never;
    if (end_ == never) return preemption_warning_;
    const TimePoint earliest = started_ + std::min<Clock::duration>((end_ - started_) / 2, startup_time);
    return std::min(preemption_warning_, std::max<TimePoint>(end_ - *policy_.warn_before, earliest));
}

TimeLimit::Step TimeLimit::take_step(std::string_view state, int attempt, TimePoint now) {
    if (now < warning_time() || has_stopped_ || state == "stopping" || state == "spare") return Step::none;
    if (state == "running" && !warned_attempt_) {
        warned_attempt_ = attempt;
        has_warned_ = true;
        return Step::signal_ranks;
    }
    if (!policy_.requeues || (state == "running" && warned_attempt_ == attempt)) return Step::none;
    // Ranks that start now have nothing to save, and would run into the limit.
    has_stopped_ = true;
    return Step::stop_job;
}

StopRequest TimeLimit::stop_request() { return {.signal = SIGTERM, .host = this_host() + std::string{for_time_limit}}; }

bool TimeLimit::has_cut_short(const Verdict& verdict) const {
    if (verdict.exit_code == exit_code::of_signal(SIGTERM) && contains(verdict.reason, for_time_limit)) return true;
    if (!has_warned_) return false;
    // USR1 and USR2 end only a rank that was not ready for them. To end by any other signal is to obey it.
    const bool asks_to_end = policy_.signal != SIGUSR1 && policy_.signal != SIGUSR2;
    return verdict.exit_code == 0 ||
           (asks_to_end && verdict.details.culprit && verdict.exit_code == exit_code::of_signal(policy_.signal));
}

bool TimeLimit::was_preempted(const Verdict& verdict, const ScheduledJob& job) {
    if (!job.preempted || verdict.reason.starts_with(stop_verdict({.by_command = true}).reason)) return false;
    // Where the scheduler's TERM reaches the ranks directly, they may save and exit before dlaunch has had it.
    return verdict.exit_code == 0 || verdict.exit_code == exit_code::of_signal(SIGTERM);
}

void TimeLimit::assume_warned_if_due(TimePoint now) { has_warned_ |= peers_ > 1 && now >= warning_time(); }

}  // namespace dlaunch
