#pragma once

#include <optional>

#include "common/protocol/job_messages.hpp"
#include "common/time.hpp"
#include "rendezvousd/job/job.hpp"

namespace dlaunch {

/// What a daemon does with a Join. One launch must never become two jobs.
enum class Admission {
    /// Hand it to the job that was found, which may have ended.
    join,
    start_job,
    /// Abandon the job that was found, and start a new one under its id.
    replace_job,
    /// The same, but forget that job: nothing of it has run or been saved, and its agents may be the very ones that
    /// now call again.
    replace_gathering,
    /// Have the agent call again: it is not yet known whether the job that was found still runs.
    wait,
    /// The agent is of a job that the daemon no longer knows.
    forgotten,
};

/// The job of an agent's launch or, failing that, the latest job of its id.
struct FoundJob {
    /// Null if there is none.
    const Job* job = nullptr;
    /// What the job gave as `last_round_formed`, before it was cut down to its header.
    std::optional<TimePoint> last_round_formed;
};

/// `connected` is when the agent's link was opened.
[[nodiscard]] Admission admit(const Join& join, const FoundJob& found, bool standing_daemon, TimePoint connected,
                              TimePoint now);

}  // namespace dlaunch
