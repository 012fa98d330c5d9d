#include "rendezvousd/server/admission.hpp"

#include <algorithm>

namespace dlaunch {

namespace {

bool is_of_launch(const Join& join, const Job& job) {
    // Agents of release 0.1.0 name no launch, so neither does a job that only they have joined.
    return job.launch().empty() ? join.job_has_begun : job.launch() == join.launch;
}

/// Whether a peer was started for this job, and has been frozen or cut off since. The next job of a script is started
/// only when an agent of this one has exited, so every doubt about the time counts for a new job.
bool is_late_peer(const Join& join, const Job& job, TimePoint started_by, std::optional<TimePoint> round_formed) {
    return join.launch.empty() && round_formed && started_by < *round_formed &&
           join.program == job.settings().program && join.members == job.settings().members;
}

}  // namespace

Admission admit(const Join& join, const FoundJob& found, bool standing_daemon, TimePoint connected, TimePoint now) {
    const Job* job = found.job;
    if (job != nullptr && job->knows(join.agent)) return Admission::join;
    if (join.resuming) return Admission::forgotten;
    if (job != nullptr && is_of_launch(join, *job)) return Admission::join;
    if (join.job_has_begun) return Admission::forgotten;
    if (job == nullptr) return Admission::start_job;
    if (!standing_daemon) return Admission::join;

    const TimePoint started_by = std::min(connected, now - join.age);
    if (is_late_peer(join, *job, started_by, found.last_round_formed)) return Admission::join;
    if (job->verdict()) return Admission::start_job;
    if (job->deserted(now))
        return job->record().last_attempt < 0 ? Admission::replace_gathering : Admission::replace_job;
    return job->may_have_ended_alone() ? Admission::wait : Admission::join;
}

}  // namespace dlaunch
