#pragma once

#include <optional>

#include "common/protocol/job_messages.hpp"
#include "common/protocol/progress.hpp"

namespace dlaunch {

/// The history that the daemon has `told`, with the verdict as the end of an attempt that was still running then. If it
/// has told none, being older or out of reach, this is what is known without it: the latest attempt, and no times.
[[nodiscard]] JobHistory known_history(std::optional<JobHistory> told, const std::optional<Verdict>& verdict,
                                       const Progress& progress);

/// One history of a requeued job. The later run's attempts are numbered on from the earlier ones, and the time in the
/// queue counts as waiting.
[[nodiscard]] JobHistory join_runs(JobHistory earlier, JobHistory later);

}  // namespace dlaunch
