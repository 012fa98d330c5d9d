#include "rendezvousd/server/job_figures.hpp"

#include <algorithm>

namespace dlaunch {

JobCounts& JobCounts::operator+=(const JobCounts& more) {
    totals += more.totals;
    restarts += more.restarts;
    return *this;
}

JobCounts& JobCounts::operator-=(const JobCounts& less) {
    totals.duration -= less.totals.duration;
    for (const LostPart& part : lost_parts) totals.lost.*part.time -= less.totals.lost.*part.time;
    totals.paused -= less.totals.paused;
    totals.attempts -= less.totals.attempts;
    for (const StallKind& kind : stall_kinds) totals.stalls.*kind.count -= less.totals.stalls.*kind.count;
    totals.stragglers -= less.totals.stragglers;
    restarts -= less.restarts;
    return *this;
}

JobCounts counts_of(const Job& job, TimePoint now) {
    HistoryTotals totals = job.recorder().totals(job.timeline(), now);
    const HistoryTotals past = job.recorder().past_totals();
    totals.duration = past.duration;
    totals.lost = past.lost;
    totals.paused = past.paused;
    return {totals, job.progress().restarts};
}

void JobFigures::add_live(const Job& job, TimePoint now) {
    counts += counts_of(job, now);
    live += job.recorder().totals(job.timeline(), now);
    stalled_jobs += job.timeline().is_stalled() ? 1 : 0;
    slow_ranks += std::ranges::count(job.timeline().record().stragglers, false, &StragglerEntry::recovered);
}

}  // namespace dlaunch
