#pragma once

#include "agent/report/report_files.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {

struct FollowedLimit;

/// The whole life of a launcher that starts one agent per node. Returns the exit code.
[[nodiscard]] int run_fan_out(const Plan& plan, const Options& options, const Environment& environment,
                              ReportFiles files, FollowedLimit* limit = nullptr);

}  // namespace dlaunch
