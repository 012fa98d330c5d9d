#pragma once

#include <optional>
#include <vector>

#include "agent/node/gpus.hpp"
#include "agent/plan/spec.hpp"

namespace dlaunch {

/// What one rank is bound to.
struct RankBinding {
    std::vector<GrantedGpu> gpus;
    /// The new value of the grant's variables, if the inherited one will not do.
    std::optional<std::string> visible;
    /// The ordinal of its first GPU among those that it sees.
    std::optional<int> device;
    bool sees_only_its_own = false;
    /// Empty for the inherited set.
    std::vector<int> cpus;
};

/// More than --gpus-per-rank for a task that Slurm gave several GPUs of its own, and for the ranks of a --framework.
[[nodiscard]] int gpus_per_rank(const GpuGrant& grant, const AgentSpec& spec, int ranks,
                                const Environment& environment);

/// How many GPUs the agent's ranks need, with those of the node's other tasks if they have the same grant.
[[nodiscard]] int count_needed_gpus(const GpuGrant& grant, const AgentSpec& spec, int ranks);

/// One for each of the agent's ranks. With too few GPUs they are dealt round again.
[[nodiscard]] std::vector<RankBinding> bind_gpus(const GpuGrant& grant, const AgentSpec& spec, int ranks);

/// Adds the GPUs' count, facts, claims and faults.
void report_gpus(const GpuGrant& grant, const GpuInventory& inventory, const std::vector<RankBinding>& bindings,
                 const AgentSpec& spec, const Environment& environment, NodeReport& report);

}  // namespace dlaunch
