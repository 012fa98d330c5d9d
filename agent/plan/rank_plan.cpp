#include "agent/plan/rank_plan.hpp"

#include <algorithm>

#include "agent/plan/hook_variables.hpp"
#include "agent/plan/slurm_variables.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/store_tls.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

std::string list_signals(const std::vector<int>& signals) {
    std::vector<std::string> names(signals.size());
    std::ranges::transform(signals, names.begin(), signal_name);
    return names.empty() ? "SIGTERM,SIGINT,SIGHUP,SIGQUIT" : join(names, ",");
}

Environment rank_variables(const Survey& survey, const Round& round, int index, const RankFolders& folders) {
    const int rank = round.placement.first_rank + index;
    const int local_rank = round.placement.first_local_rank + index;
    const RankBinding& binding = survey.bindings.at(static_cast<std::size_t>(index));
    const std::string scratch = folders.scratch / fmt::format("attempt_{}_rank_{}", round.attempt, rank);
    Environment variables{
        {"RANK", std::to_string(rank)},
        {"LOCAL_RANK", std::to_string(binding.sees_only_its_own ? 0 : local_rank)},
        {"ROLE_RANK", std::to_string(round.placement.first_role_rank + index)},
        {"DLAUNCH_LOCAL_RANK", std::to_string(local_rank)},
        {"TORCHELASTIC_ERROR_FILE", folders.logs.empty()
                                        ? scratch + "_error.json"
                                        : (folders.logs / std::to_string(local_rank) / "error.json").native()},
        {"DLAUNCH_HEARTBEAT_FILE", scratch + "_heartbeat"},
    };
    if (binding.device) variables["DLAUNCH_DEVICE"] = std::to_string(*binding.device);
    if (binding.visible) {
        for (const std::string& name : survey.gpus.variables) variables[name] = *binding.visible;
    }
    return variables;
}

}  // namespace

Environment job_variables(const AgentSpec& spec, const Survey& survey, const Round& round) {
    const Placement& placement = round.placement;
    const std::string job_id = spec.job_id.empty() ? "none" : spec.job_id;
    Environment variables{
        {"WORLD_SIZE", std::to_string(placement.world_size)},
        {"LOCAL_WORLD_SIZE", std::to_string(placement.local_world_size)},
        {"GROUP_RANK", std::to_string(placement.node_rank)},
        {"GROUP_WORLD_SIZE", std::to_string(placement.nodes)},
        {"NODE_RANK", std::to_string(placement.node_rank)},
        {"NNODES", std::to_string(placement.nodes)},
        {"ROLE_NAME", spec.role},
        {"ROLE_WORLD_SIZE", std::to_string(placement.role_world_size)},
        {"MASTER_ADDR", round.master_address == address_as_given ? spec.master_name : round.master_address},
        {"MASTER_PORT", std::to_string(round.master_port)},
        {"TORCHELASTIC_RUN_ID", job_id},
        {"TORCHELASTIC_RESTART_COUNT", std::to_string(round.restarts)},
        {"TORCHELASTIC_MAX_RESTARTS", std::to_string(round.max_restarts)},
        {"TORCHELASTIC_USE_AGENT_STORE", round.hosted_store ? "True" : "False"},
        {"TORCHELASTIC_SIGNALS_TO_HANDLE", list_signals(spec.stop_signals)},
        {"DLAUNCH_JOB_ID", job_id},
        {"DLAUNCH_ATTEMPT", std::to_string(round.attempt)},
    };
    const auto set_unless_inherited = [&](const std::string& name, const std::string& value) {
        const auto inherited = survey.environment.find(name);
        variables[name] = inherited == survey.environment.end() ? value : inherited->second;
    };
    set_unless_inherited("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    if (placement.local_world_size > 1) set_unless_inherited("OMP_NUM_THREADS", "1");
    if (!spec.scheduler_job.empty()) variables["DLAUNCH_SCHEDULER_JOB"] = spec.scheduler_job;
    for (const auto& [name, value] : from_assignments(spec.role_variables)) variables[name] = value;

    return variables;
}

std::vector<RankPlan> plan_ranks(const AgentSpec& spec, const Survey& survey, const Round& round,
                                 const Environment& network_variables, const RankFolders& folders) {
    Environment shared = job_variables(spec, survey, round);
    shared.insert(network_variables.begin(), network_variables.end());
    // The round that a template is planned for has no token.
    const Environment keys = survey.store_keys && !round.store_token.empty()
                                 ? survey.store_keys->rank_variables(round.store_token, round.hosted_store)
                                 : Environment{};
    Environment inherited = survey.environment;
    // From an outer dlaunch.
    inherited.erase("DLAUNCH_DEVICE");
    inherited.erase(std::string{store_tls::native_key_variable});
    forget_outer_hooks(inherited);
    if (spec.watch) add_hook(folders.scratch, inherited);
    if (spec.slurm_variables) forget_slurm_task(inherited);

    std::vector<RankPlan> plans;
    for (int index = 0; index < survey.ranks; ++index) {
        RankPlan plan{round.placement.first_rank + index, survey.command.words,
                      rank_variables(survey, round, index, folders)};
        const RankBinding& binding = survey.bindings.at(static_cast<std::size_t>(index));
        plan.cpus = binding.cpus;
        plan.local_rank = round.placement.first_local_rank + index;
        plan.gpus = truncated(list_entries(binding.gpus), 4096);  // It goes into messages, and is only ever shown.
        plan.environment.insert(shared.begin(), shared.end());
        if (spec.slurm_variables) plan.environment.merge(slurm_task_variables(round, index));
        if (spec.program.pass_local_rank)
            plan.words.push_back(fmt::format("--local_rank={}", plan.environment.at("LOCAL_RANK")));
        for (const std::string& argument : spec.program.arguments) {
            plan.words.push_back(substitute(argument, plan.environment));
        }
        plan.environment.insert(keys.begin(), keys.end());  // Only now, so that none gets into an argument.
        plan.environment.insert(inherited.begin(), inherited.end());
        plans.push_back(std::move(plan));
    }
    return plans;
}

RankPlan plan_template(const AgentSpec& spec, const Survey& survey, const std::filesystem::path& scratch_folder) {
    // A guess that the nodes are alike. One that turns out wrong matters only if an import has read it.
    const int local = spec.task ? spec.tasks_here : survey.ranks;
    const int world = spec.task ? spec.members : spec.members * local;
    const int node = spec.node_rank.value_or(0);
    const Task task = spec.task.value_or(Task{node * local, 0});
    const Round round{.max_restarts = spec.max_restarts,
                      .placement = {node, std::max(world / local, 1), task.rank, world, task.local_rank.value_or(0),
                                    local, task.rank, world},
                      .master_address = Address::loopback().text(),
                      .hosted_store = spec.hosted_store};
    std::vector<RankPlan> plans = plan_ranks(spec, survey, round, {}, {scratch_folder});

    RankPlan shared = plans.front();
    for (const RankPlan& plan : plans) {
        std::erase_if(shared.environment, [&](const auto& variable) {
            const auto other = plan.environment.find(variable.first);
            return other == plan.environment.end() || other->second != variable.second;
        });
    }
    // Without the node's grant, an import would see every GPU of the host.
    for (const std::string& name : survey.gpus.variables) {
        if (const auto granted = lookup(survey.environment, name)) shared.environment.emplace(name, *granted);
    }
    for (const char* name : {"MASTER_PORT", "DLAUNCH_ATTEMPT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE",
                             "DLAUNCH_HEARTBEAT_FILE"})
        shared.environment.erase(name);
    if (spec.members > 1) shared.environment.erase("MASTER_ADDR");
    return shared;
}

std::string substitute(std::string_view argument, const Environment& variables, std::size_t limit) {
    constexpr std::string_view torchrun_macro = "${local_rank}";
    std::string result;
    // The text from the next closing brace on, which is searched for only once.
    std::string_view from_brace = argument.substr(std::min(argument.find('}'), argument.size()));
    while (!argument.empty() && result.size() <= limit) {
        if (from_brace.size() > argument.size())
            from_brace = argument.substr(std::min(argument.find('}'), argument.size()));
        auto variable = variables.end();
        std::size_t length = 0;
        if (argument.starts_with(torchrun_macro)) {
            variable = variables.find("LOCAL_RANK");
            length = torchrun_macro.size();
        } else if (argument.starts_with("%{") && !from_brace.empty()) {
            length = argument.size() - from_brace.size() + 1;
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
