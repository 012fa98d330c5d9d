// Flux. The script of `flux batch` and the shell of `flux alloc` run in an instance of Flux of their own, which has a
// broker on each of the job's nodes.

#include "launcher/schedulers/flux.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "common/failure.hpp"
#include "common/json.hpp"
#include "common/net/address.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

/// What `flux WORDS...` prints, errors included. Empty if there is no such program.
std::string ask_flux(const Environment& environment, const std::vector<std::string>& question) {
    const auto flux = find_in_path("flux", environment);
    if (!flux) return {};
    std::vector<std::string> command{*flux};
    extend(command, question);
    return std::string{trim(run_for_output(std::move(command), environment, 10s))};
}

/// A Slurm job inherits the variables of a Flux job from which it was submitted.
bool is_slurm_job(const Environment& environment) { return lookup(environment, "SLURM_JOB_ID").has_value(); }

std::optional<std::string> flux_job_id(const Environment& environment) {
    if (is_slurm_job(environment)) return std::nullopt;
    const auto of_task = lookup(environment, "FLUX_JOB_ID");
    return of_task ? of_task : lookup(environment, "FLUX_ENCLOSING_ID");
}

std::optional<Allocation> flux_allocation(const LaunchContext& context) {
    const Environment& environment = context.environment;
    if (is_slurm_job(environment)) return std::nullopt;
    // A task's FLUX_URI leads to the instance that runs it, which has other jobs' nodes too.
    if (!lookup(environment, "FLUX_URI") || lookup(environment, "FLUX_JOB_ID")) return std::nullopt;
    // So has the site's own instance. A FLUX_URI that is left over from an earlier job gets no answer.
    if (ask_flux(environment, {"getattr", "security.owner"}) != std::to_string(::getuid())) return std::nullopt;

    constexpr const char* source = "flux getattr hostlist";
    const std::string hosts = ask_flux(environment, {"getattr", "hostlist"});
    if (hosts.find_first_of(" \n") != std::string::npos)
        reject_input("{} answered {}; use --hosts, or --standalone for this node alone", source, quote(hosts));
    Allocation allocation = allocation_of(source, expand_hosts(hosts, source), context.host);
    allocation.holds_own_node = !lookup(environment, "FLUX_PROXY_REMOTE");
    return allocation;
}

std::optional<TaskGroup> flux_tasks(const LaunchContext& context) {
    const Environment& environment = context.environment;
    if (is_slurm_job(environment)) return std::nullopt;
    const auto rank = lookup_number(environment, "FLUX_TASK_RANK", most_members - 1);
    const auto size = lookup_number(environment, "FLUX_JOB_SIZE", most_members);
    const auto job = lookup(environment, "FLUX_JOB_ID");
    if (!rank || !size || !job) return std::nullopt;
    const int nodes = lookup_number(environment, "FLUX_JOB_NNODES", most_members).value_or(0);
    if (*rank >= *size || nodes < 1 || nodes > *size) {
        reject_input(
            "FLUX_TASK_RANK, FLUX_JOB_SIZE and FLUX_JOB_NNODES disagree on {}; do not change them in the script, or "
            "use --standalone",
            context.host);
    }

    TaskGroup tasks{.evidence = fmt::format("FLUX_TASK_RANK={}", *rank), .rank = *rank, .size = *size};
    // Each instance numbers its own jobs.
    const auto instance = lookup(environment, "FLUX_ENCLOSING_ID");
    tasks.job_id = fmt::format("flux-{}{}", instance ? *instance + '.' : "", *job);
    tasks.local_rank = lookup_number(environment, "FLUX_TASK_LOCAL_ID", most_ranks_per_member - 1);
    tasks.crowded = *size > nodes;
    tasks.one_host = nodes == 1;
    tasks.tasks_here = std::max((*size + nodes - 1) / nodes, tasks.local_rank.value_or(0) + 1);
    tasks.tasks_here_is_guess = tasks.crowded && !tasks.one_host;
    tasks.node_failure_warning =
        "Flux ends a job of flux run when a node fails, or soon after one of its tasks has ended. Run dlaunch once, in "
        "the script of flux batch";

    tasks.needs_exchange = lookup(environment, "PMI_FD").has_value();
    if (tasks.one_host) {
        tasks.first_task_at = {Address::loopback().text()};
    } else if (!tasks.needs_exchange) {
        // Under `-o pmi=off`. The command is slower than the exchange, and agrees on no key.
        const std::string first = ask_flux(environment, {"hostlist", "-n", "0", "local"});
        if (words(first).size() == 1) tasks.first_task_at = {first};
    }
    return tasks;
}

/// The script and the shell of a job run at its first broker.
std::optional<LaterTask> later_task_of_flux_exec(const Environment& environment) {
    const auto broker = parse_integer(ask_flux(environment, {"getattr", "rank"}));
    if (broker.value_or(0) == 0) return std::nullopt;
    return LaterTask{"flux exec", fmt::format("this is broker {}", broker.value_or(0))};
}

/// Expands one of Flux's sets of ids: "0-2,5" is 0, 1, 2, 5. Nothing if it is no such set.
std::optional<std::vector<int>> expand_id_set(std::string_view text) {
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    std::vector<int> ids;
    if (text.empty()) return ids;
    for (const std::string& range : split(text, ',')) {
        const std::vector<std::string> ends = split(range, '-');
        const auto first = parse_integer(ends.front());
        const auto last = parse_integer(ends.back());
        if (ends.size() > 2 || !first || !last || *last >= most_members || std::ssize(ids) > most_members)
            return std::nullopt;
        for (std::int64_t id = *first; id <= *last; ++id) ids.push_back(static_cast<int>(id));
    }
    return ids;
}

/// The GPUs of each broker that has some, as CUDA_VISIBLE_DEVICES lists them. Nothing if the text is no resource set.
/// Flux's RFC 20 gives the format: {"execution": {"R_lite": [{"rank": "0-1", "children": {"gpu": "2-3"}}]}}.
std::optional<std::map<int, std::string>> gpus_by_broker(const std::string& resource_set) try {
    std::map<int, std::string> by_broker;
    const Json document = Json::parse(resource_set);
    for (const Json& entry : document.at("execution").at("R_lite")) {
        const auto brokers = expand_id_set(entry.at("rank").get<std::string>());
        const auto gpus = expand_id_set(entry.at("children").value("gpu", ""));
        if (!brokers || !gpus) return std::nullopt;
        if (gpus->empty()) continue;
        std::vector<std::string> entries;
        for (const int gpu : *gpus) entries.push_back(std::to_string(gpu));
        for (const int broker : *brokers) by_broker[broker] = join(entries, ",");
    }
    return by_broker;
} catch (const Json::exception&) {
    return std::nullopt;
}

StarterCommand flux_exec_command(const StarterInput& input, int node) {
    const std::string broker = std::to_string(input.host(node).scheduler_index);
    StarterCommand command{.nodes = {node}, .words = {"flux", "exec"}};
    extend(command.words, input.user_arguments);
    // The agent changes to the working directory by itself, and can say more if that fails.
    extend(command.words, {"--dir=/", "-r", broker});
    extend(command.words, agent_words(input, std::to_string(node)));
    // flux exec takes the whole environment along, and these are true of this node only.
    command.unset = {"CUDA_VISIBLE_DEVICES",
                     "ROCR_VISIBLE_DEVICES",
                     "HIP_VISIBLE_DEVICES",
                     "GPU_DEVICE_ORDINAL",
                     "HOSTNAME",
                     "TMPDIR"};
    command.advice = fmt::format("`flux exec -r {} {} --version` must work", broker, input.executable.string());
    return command;
}

constexpr Starter flux_exec{
    .name = "flux",
    .commands =
        [](const StarterInput& input) {
            return flux_exec_commands(input, ask_flux(input.environment, {"kvs", "get", "resource.R"}));
        },
};

}  // namespace

std::vector<StarterCommand> flux_exec_commands(const StarterInput& input, const std::string& resource_set) {
    const auto gpus = gpus_by_broker(resource_set);
    if (!gpus) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot tell the job's GPUs: `flux kvs get resource.R` answered {}; start dlaunch "
                                  "with flux run instead",
                                  quote(resource_set))};
    }
    // flux exec passes by the scheduler, so each agent is told here what flux run would have told it.
    // So is this node's, in an instance that no Flux has started and told.
    const bool launcher_was_told = input.environment.contains("CUDA_VISIBLE_DEVICES");
    std::vector<StarterCommand> commands = command_per_node(input, flux_exec_command);
    for (StarterCommand& command : commands) {
        if (launcher_was_told ? command.direct : gpus->empty()) continue;
        const auto granted = gpus->find(input.host(*command.nodes.begin()).scheduler_index);
        command.set = {{"CUDA_VISIBLE_DEVICES", granted == gpus->end() ? "-1" : granted->second}};
    }
    return commands;
}

constexpr Scheduler flux_scheduler{
    .name = "flux",
    .job_id = flux_job_id,
    .allocation = flux_allocation,
    .starter = &flux_exec,
    .tasks = flux_tasks,
    .later_task = later_task_of_flux_exec,
    .task_command = "flux run",
    .tasks_per_node_option = "--tasks-per-node",
};

}  // namespace dlaunch
