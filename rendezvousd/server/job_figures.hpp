#pragma once

#include "rendezvousd/job/job.hpp"

namespace dlaunch {

/// The part of jobs' histories that only grows, for a standing daemon's counters.
struct JobCounts {
    /// Times are those of the attempts that have ended, since a stall that passes takes its loss back.
    HistoryTotals totals;
    std::int64_t restarts = 0;

    JobCounts& operator+=(const JobCounts& more);
    JobCounts& operator-=(const JobCounts& less);
};

[[nodiscard]] JobCounts counts_of(const Job& job, TimePoint now);

/// The histories of one user's jobs.
struct JobFigures {
    /// Since the daemon started.
    JobCounts counts;
    /// Of the jobs that have not ended.
    HistoryTotals live;
    std::int64_t stalled_jobs = 0;
    std::int64_t slow_ranks = 0;

    void add_live(const Job& job, TimePoint now);
};

}  // namespace dlaunch
