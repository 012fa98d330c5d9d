#include "agent/report/known_history.hpp"

#include <algorithm>
#include <climits>
#include <utility>

namespace dlaunch {
namespace {

JobHistory history_without_daemon(const std::optional<Verdict>& verdict, const Progress& progress) {
    // A spare or a latecomer has had no round either, but cannot say that nobody has.
    const bool never_ran = progress.attempt < 0 && !progress.between_rounds && verdict && verdict->exit_code != 0;
    JobHistory history{.totals = {.attempts = progress.attempt + 1}, .is_timed = never_ran};
    if (progress.attempt >= 0 && !progress.between_rounds)
        history.attempts.push_back(
            {.number = progress.attempt, .nodes = progress.nodes, .world_size = progress.world_size});
    return history;
}

}  // namespace

JobHistory known_history(std::optional<JobHistory> told, const std::optional<Verdict>& verdict,
                         const Progress& progress) {
    JobHistory history = told ? std::move(*told) : history_without_daemon(verdict, progress);
    if (verdict && !history.attempts.empty() && !history.attempts.back().exit_code)
        set_outcome(history.attempts.back(), *verdict);
    return history;
}

JobHistory join_runs(JobHistory earlier, JobHistory later) {
    if (!earlier.is_timed || earlier.attempts.empty()) return later;
    // Nothing, for a run that has no times.
    const Duration queued = std::max(Duration{later.started_ms - earlier.started_ms} - earlier.totals.duration, 0ms);
    earlier.attempts.back().lost.waiting += queued;
    earlier.totals.lost.waiting += queued;
    earlier.totals.duration += queued;

    const int first_number = std::min(earlier.attempts.back().number, INT_MAX / 2) + 1;
    const Duration offset = earlier.totals.duration;
    for (AttemptEntry& attempt : later.attempts) {
        attempt.number += first_number;
        attempt.start += offset;
        for (StallEntry& stall : attempt.stalls) stall.start += offset;
        for (StragglerEntry& slow : attempt.stragglers) slow.start += offset;
        earlier.attempts.push_back(std::move(attempt));
    }
    earlier.totals += later.totals;
    earlier.cut_to(most_history_bytes);
    return earlier;
}

}  // namespace dlaunch
