#include "agent/rank_plan.hpp"

#include "agent/slurm_variables.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

Environment job_variables(const AgentSpec& spec, const Survey& survey, const Round& round) {
    const Placement& placement = round.placement;
    const std::string job_id = spec.job_id.empty() ? "none" : spec.job_id;
    Environment variables{
        {"WORLD_SIZE", cat(placement.world_size)},
        {"LOCAL_WORLD_SIZE", cat(placement.local_world_size)},
        {"GROUP_RANK", cat(placement.node_rank)},
        {"GROUP_WORLD_SIZE", cat(placement.nodes)},
        {"NODE_RANK", cat(placement.node_rank)},
        {"NNODES", cat(placement.nodes)},
        {"ROLE_NAME", spec.role},
        {"ROLE_WORLD_SIZE", cat(placement.role_world_size)},
        {"MASTER_ADDR", round.master_address == address_as_given ? spec.master_name : round.master_address},
        {"MASTER_PORT", cat(round.master_port)},
        {"TORCHELASTIC_RUN_ID", job_id},
        {"TORCHELASTIC_RESTART_COUNT", cat(round.restarts)},
        {"TORCHELASTIC_MAX_RESTARTS", cat(round.max_restarts)},
        {"TORCHELASTIC_USE_AGENT_STORE", round.hosted_store ? "True" : "False"},
        {"TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGINT,SIGHUP,SIGQUIT"},
        {"DLAUNCH_JOB_ID", job_id},
        {"DLAUNCH_ATTEMPT", cat(round.attempt)},
    };
    const auto set_unless_inherited = [&](const std::string& name, const std::string& value) {
        const auto inherited = survey.environment.find(name);
        variables[name] = inherited == survey.environment.end() ? value : inherited->second;
    };
    set_unless_inherited("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    if (placement.local_world_size > 1) set_unless_inherited("OMP_NUM_THREADS", "1");
    if (!spec.scheduler_job.empty()) variables["DLAUNCH_SCHEDULER_JOB"] = spec.scheduler_job;

    return variables;
}

Environment rank_variables(const Survey& survey, const Round& round, int index, const std::string& scratch_folder) {
    const int rank = round.placement.first_rank + index;
    const int local_rank = round.placement.first_local_rank + index;
    const RankBinding& binding = survey.bindings.at(static_cast<std::size_t>(index));
    Environment variables{
        {"RANK", cat(rank)},
        {"LOCAL_RANK", cat(binding.sees_only_its_own ? 0 : local_rank)},
        {"ROLE_RANK", cat(round.placement.first_role_rank + index)},
        {"DLAUNCH_LOCAL_RANK", cat(local_rank)},
        {"TORCHELASTIC_ERROR_FILE", cat(scratch_folder, "/attempt_", round.attempt, "_rank_", rank, "_error.json")},
    };
    if (binding.device) variables["DLAUNCH_DEVICE"] = cat(*binding.device);
    if (binding.visible) {
        for (const std::string& name : survey.gpus.variables) variables[name] = *binding.visible;
    }
    return variables;
}

}  // namespace

std::vector<RankPlan> plan_ranks(const AgentSpec& spec, const Survey& survey, const Round& round,
                                 const Environment& network_variables, const std::string& scratch_folder) {
    Environment shared = job_variables(spec, survey, round);
    shared.insert(network_variables.begin(), network_variables.end());
    Environment inherited = survey.environment;
    inherited.erase("DLAUNCH_DEVICE");  // From an outer dlaunch.
    if (spec.slurm_variables) forget_slurm_task(inherited);

    std::vector<RankPlan> plans;
    for (int index = 0; index < survey.ranks; ++index) {
        RankPlan plan{round.placement.first_rank + index, survey.command.words,
                      rank_variables(survey, round, index, scratch_folder)};
        plan.cpus = survey.bindings.at(static_cast<std::size_t>(index)).cpus;
        plan.environment.insert(shared.begin(), shared.end());
        if (spec.slurm_variables) plan.environment.merge(slurm_task_variables(round, index));
        if (spec.program.pass_local_rank) plan.words.push_back(cat("--local_rank=", plan.environment.at("LOCAL_RANK")));
        for (const std::string& argument : spec.program.arguments) {
            plan.words.push_back(substitute(argument, plan.environment));
        }
        plan.environment.insert(inherited.begin(), inherited.end());
        plans.push_back(std::move(plan));
    }
    return plans;
}

std::string substitute(std::string_view argument, const Environment& variables) {
    constexpr std::string_view torchrun_macro = "${local_rank}";
    std::string result;
    while (!argument.empty()) {
        auto variable = variables.end();
        std::size_t length = 0;
        if (argument.starts_with(torchrun_macro)) {
            variable = variables.find("LOCAL_RANK");
            length = torchrun_macro.size();
        } else if (argument.starts_with("%{") && argument.find('}') != std::string_view::npos) {
            length = argument.find('}') + 1;
            variable = variables.find(argument.substr(2, length - 3));
        }
        if (variable == variables.end()) {
            result += argument.front();
            argument.remove_prefix(1);
        } else {
            result += variable->second;
            argument.remove_prefix(length);
        }
    }
    return result;
}

}  // namespace dlaunch
