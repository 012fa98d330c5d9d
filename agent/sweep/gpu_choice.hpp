#pragma once

#include <string>
#include <vector>

#include "agent/node/gpus.hpp"
#include "agent/sweep/claim.hpp"

namespace dlaunch {

/// What an agent asks of its node.
struct GpuRequest {
    std::string job;
    /// The GPUs that it may use, as `name_devices` calls them.
    std::vector<std::string> devices;
    /// More than there are means all.
    int needed = 0;
    /// The user has chosen just these.
    bool chosen = false;
    /// It is one of several tasks on the node, which need the GPUs between them.
    bool is_task = false;
    /// The positions of those that the scheduler has given to the user's own steps. A step may only have inherited
    /// them, so the job leaves them alone if it can, but never waits for them.
    std::vector<int> in_steps;
};

struct GpuChoice {
    /// The positions of the GPUs to use, among the request's.
    std::vector<int> positions;
    /// Ranks must be shown only those. Otherwise they get what a job that is alone would.
    bool narrowed = false;
    /// How many of the request's GPUs no other job has.
    int free = 0;
    /// The jobs that are in the way. None if it fits.
    std::vector<std::string> holders;
};

/// The first GPUs that are free. A job that does not fit, or whose user has chosen, gets those that it would alone.
[[nodiscard]] GpuChoice choose_gpus(const GpuRequest& request, const std::vector<Claim>& claims);

/// Whether the user listed the grant's GPUs in a variable. A scheduler that does so only says which there are.
[[nodiscard]] bool is_users_choice(const GpuGrant& grant, const Environment& environment,
                                   const Environment& from_scheduler);

/// The host's number for each GPU, as far as Slurm tells it; else the grant's entry.
[[nodiscard]] std::vector<std::string> number_devices(const GpuGrant& grant, const Environment& from_scheduler);

/// A name for each GPU that means the same in all of the job's steps, although a device cgroup numbers each one's from
/// 0.
[[nodiscard]] std::vector<std::string> name_devices(const GpuGrant& grant, const Environment& from_scheduler);

}  // namespace dlaunch
