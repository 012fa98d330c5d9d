#include "agent/plan/slurm_variables.hpp"

#include "common/text.hpp"

namespace dlaunch {

Environment slurm_task_variables(const Round& round, int index) {
    const Placement& placement = round.placement;
    std::vector<std::string> local_ranks;
    local_ranks.reserve(static_cast<std::size_t>(placement.local_world_size));
    for (int local = 0; local < placement.local_world_size; ++local)
        local_ranks.push_back(std::to_string(placement.first_rank + local));

    Environment variables{
        {"SLURM_PROCID", std::to_string(placement.first_rank + index)},
        {"SLURM_LOCALID", std::to_string(index)},
        {"SLURM_NODEID", std::to_string(placement.node_rank)},
        {"SLURM_GTIDS", join(local_ranks, ",")},
        {"SLURM_NNODES", std::to_string(placement.nodes)},
        {"SLURM_STEP_NUM_NODES", std::to_string(placement.nodes)},
        {"SLURM_NTASKS", std::to_string(placement.world_size)},
        {"SLURM_NPROCS", std::to_string(placement.world_size)},
        {"SLURM_STEP_NUM_TASKS", std::to_string(placement.world_size)},
    };
    if (round.ranks_per_node.empty()) return variables;
    variables["SLURM_TASKS_PER_NODE"] = variables["SLURM_STEP_TASKS_PER_NODE"] = round.ranks_per_node;
    if (round.ranks_per_node.find(',') == std::string::npos)
        variables["SLURM_NTASKS_PER_NODE"] = std::to_string(placement.local_world_size);
    return variables;
}

void forget_slurm_task(Environment& inherited) {
    for (const char* name : {"SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"})
        inherited.erase(name);
}

bool shares_gpus_with_other_jobs(const Environment& environment) {
    return lookup(environment, "SLURM_JOB_ID") &&
           (lookup(environment, "SLURM_SHARDS_ON_NODE") || lookup(environment, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"));
}

}  // namespace dlaunch
