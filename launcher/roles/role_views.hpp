#pragma once

// How a job's roles appear in a dry run and in the report.

#include "launcher/roles/role_plan.hpp"

namespace dlaunch {

/// What --dry-run prints. It contacts no host, so it counts GPUs only if all roles run on this machine.
/// Throws a Failure.
[[nodiscard]] std::string dry_run_of_roles(RolesPlan plan, const Environment& environment);

/// "2 ranks on a (GPUs 0,1), 2 ranks on b (GPUs 0,1)".
[[nodiscard]] std::string describe_role_nodes(const PlannedRole& role);

/// How one role's last attempt has ended.
struct RoleSummary {
    std::string name;
    bool service = false;
    std::vector<RoleNode> nodes;
    std::string state;
    std::optional<Verdict> verdict;
    std::string logs;
};

/// Adds the roles to a report's JSON. `failed_role` is empty unless one has caused the job's end.
[[nodiscard]] std::string add_roles_to_report(const std::string& report, const std::vector<RoleSummary>& roles,
                                              const std::string& failed_role);

}  // namespace dlaunch
