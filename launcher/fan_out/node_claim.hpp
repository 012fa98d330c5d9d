#pragma once

#include <optional>

#include "agent/report/report_files.hpp"
#include "agent/sweep/claim_board.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {

struct ClaimedNodes {
    std::optional<ClaimSlot> slot;
    /// The end of a job that was stopped while it waited. It has been reported.
    std::optional<Verdict> stopped;
};

/// Moves a fan-out to nodes that this host's other launchers have left free, and claims them for as long as the result
/// lives. Under --wait-for-gpus it first waits for them, and that time does not count as the job's.
///
/// Call it in the process that is to run the job, before any thread.
[[nodiscard]] ClaimedNodes claim_nodes(Plan& plan, const Options& options, const Environment& environment,
                                       ReportFiles& files);

}  // namespace dlaunch
