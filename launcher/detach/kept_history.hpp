#pragma once

#include "agent/report/report_files.hpp"
#include "agent/time_limit/time_limit_watch.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// Under --requeue, has the history kept beside the logs of detached jobs, since Slurm may empty the job's output at
/// each run. In a later run it reads that history, and says how the run before has ended.
///
/// It blocks. Trouble with the file is only a warning.
void keep_history_across_requeues(const FollowedLimit& followed, const Environment& environment, ReportFiles& files);

}  // namespace dlaunch
