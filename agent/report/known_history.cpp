#include "agent/report/known_history.hpp"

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

}  // namespace dlaunch
