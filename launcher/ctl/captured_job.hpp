#pragma once

#include <string>

#include "common/protocol/job_messages.hpp"
#include "launcher/options/options.hpp"
#include "launcher/schedulers/launch_context.hpp"

namespace dlaunch {

/// How a job ended, and what its ranks printed on standard output.
struct CapturedJob {
    /// A failure to set the job up is a verdict too.
    Verdict verdict;
    std::string output;
};

/// Plans and runs a job as dlaunch would, and waits for it. All that it prints is which nodes it is waiting for.
///
/// The job runs in a fork, since a launcher takes over its process's signals and streams. So call this only while
/// the process has a single thread.
[[nodiscard]] CapturedJob run_captured_job(const Options& options, const LaunchContext& context);

}  // namespace dlaunch
