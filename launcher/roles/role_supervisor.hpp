#pragma once

#include "agent/report/report_files.hpp"
#include "launcher/roles/role_plan.hpp"

namespace dlaunch {

struct FollowedLimit;

/// The whole life of a job with roles: surveys the nodes, runs each role as a job of its own, and gives one verdict.
/// Returns the exit code.
[[nodiscard]] int supervise_roles(RolesPlan plan, const Environment& environment, ReportFiles files,
                                  FollowedLimit* limit);

}  // namespace dlaunch
