#pragma once

// From the roles of a job file to an ordinary plan for each.

#include "launcher/plan/plan.hpp"
#include "launcher/roles/node_description.hpp"

namespace dlaunch {

/// A role's part of one node.
struct RoleNode {
    std::string host;
    int ranks = 1;
    /// As CUDA_VISIBLE_DEVICES lists them there.
    std::vector<std::string> gpus;
};

struct PlannedRole {
    std::string name;
    bool service = false;
    Options options;
    /// Its own table has the `master-port`.
    bool has_own_port = false;
    /// Until the role is settled, the plan that it would have if it were alone.
    Plan plan;
    /// The hosts that it may run on, and the position of each among the job's.
    std::vector<Host> candidates;
    std::vector<std::size_t> places;
    /// Once it is settled.
    std::vector<RoleNode> nodes;

    [[nodiscard]] int world_size() const;
};

struct RolesPlan {
    /// What holds for the whole job. Its program is the job file.
    Options options;
    /// Of this, only the spec and the warnings mean anything.
    Plan whole;
    std::vector<PlannedRole> roles;
    /// Every host that a role may run on.
    std::vector<Host> hosts;
    /// The role whose way of starting reaches all of those. Empty if they are only this machine.
    std::optional<std::size_t> widest_role;
};

/// Checks the options, and finds the hosts. Contacts none. Throws a Failure.
[[nodiscard]] RolesPlan plan_roles(const CommandLine& line, const LaunchContext& context);

/// The job whose ranks describe the plan's hosts, one each and in their order.
[[nodiscard]] PlannedRole plan_node_survey(const RolesPlan& plan);

}  // namespace dlaunch
