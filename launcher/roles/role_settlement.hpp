#pragma once

#include "launcher/roles/role_plan.hpp"

namespace dlaunch {

/// Puts each role's plan on its nodes and GPUs, and gives it the variables by which it finds the others. `nodes`
/// describes the plan's hosts, in their order. Throws a Failure.
void settle_roles(const std::vector<NodeDescription>& nodes, RolesPlan& plan);

}  // namespace dlaunch
