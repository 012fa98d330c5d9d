// Starts agents in a Slurm job.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "agent/plan/slurm_variables.hpp"
#include "common/failure.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/schedulers/slurm.hpp"

namespace dlaunch {
namespace {

/// The generic resources that a job holds on one node.
struct NodeResources {
    /// Whole GPUs, not shards of one.
    int gpus = 0;
    /// The others, as --gres takes them.
    std::vector<std::string> others;
};

/// Splits a list at the commas that are outside parentheses.
std::vector<std::string> split_resources(std::string_view list) {
    std::vector<std::string> items{""};
    bool in_parentheses = false;
    for (const char letter : list) {
        if (letter == '(' || letter == ')') in_parentheses = letter == '(';
        if (letter == ',' && !in_parentheses) {
            items.emplace_back();
        } else {
            items.back() += letter;
        }
    }
    return items;
}

/// Reads a list such as "gpu:a100:2(IDX:0,3),gpu:4(IDX:4-7),nic(CNT:2)".
NodeResources parse_resources(std::string_view list) {
    constexpr std::string_view count_mark = "(CNT:";
    NodeResources resources;
    for (const std::string& item : split_resources(list)) {
        std::string request = item.substr(0, item.find('('));
        if (const std::size_t mark = item.find(count_mark); mark != std::string::npos && item.ends_with(')'))
            request += ':' + item.substr(mark + count_mark.size(), item.size() - mark - count_mark.size() - 1);
        if (request.starts_with("gres/")) request.erase(0, 5);
        const std::vector<std::string> parts = split(request, ':');
        const auto count = parse_integer(parts.back());
        if (parts.front() == "gpu") {
            resources.gpus += static_cast<int>(std::clamp<std::int64_t>(count.value_or(1), 0, 4096));
        } else if (count > 0 && parts.front() != "shard" && parts.front() != "mps") {
            resources.others.push_back(request);
        }
    }
    return resources;
}

/// Each host's resources, from lines such as "Nodes=node[01-02] CPU_IDs=0-7 Mem=8000 GRES=gpu:8(IDX:0-7)".
std::map<std::string, NodeResources> resources_by_host(const std::string& job_details, const std::string& job_id) {
    std::map<std::string, NodeResources> resources;
    // One task of an array has the array's own id, for which scontrol shows all of them.
    bool of_another_task = false;
    for (const std::string& line : split(job_details, '\n')) {
        const std::vector<std::string> fields = words(line);
        if (fields.empty()) continue;
        if (fields.front().starts_with("JobId="))
            of_another_task = contains(line, " ArrayJobId=") && fields.front() != "JobId=" + job_id;
        if (of_another_task || !fields.front().starts_with("Nodes=") || !fields.back().starts_with("GRES=")) continue;
        const NodeResources held = parse_resources(fields.back().substr(5));
        for (const std::string& host : expand_hosts(fields.front().substr(6), "scontrol")) resources[host] = held;
    }
    return resources;
}

/// The number of GPUs on these nodes where there is no scontrol. The variables tell the two common cases.
int guess_gpus(const Environment& environment, int nodes) {
    const auto count = [&](const char* name) {
        return parse_integer(split(lookup(environment, name).value_or(""), ':').back());
    };
    if (count("SLURM_GPUS") && count("SLURM_JOB_NUM_NODES") == nodes)
        return static_cast<int>(count("SLURM_GPUS").value_or(0));
    // This one also counts the GPUs of which the job has only a share.
    const auto on_node = shares_gpus_with_other_jobs(environment) ? std::nullopt : count("SLURM_GPUS_ON_NODE");
    return nodes * static_cast<int>(on_node.value_or(count("SLURM_GPUS_PER_NODE").value_or(0)));
}

/// Whether a variable that stands for one of srun's switches turns it on. An empty one does.
bool turns_switch_on(const Environment& environment, const char* name) {
    const auto variable = environment.find(name);
    if (variable == environment.end()) return false;
    const std::string& value = variable->second;
    return value.empty() || lower_case(value) == "yes" || parse_integer(value).value_or(0) != 0;
}

/// Whether the agents' step overlaps others. It must if the launcher is itself in a step, such as the shell of
/// `srun --pty`: that step holds resources, and another would wait for it for ever.
bool overlaps_other_steps(const StarterInput& input) {
    const Environment& environment = input.environment;
    return std::ranges::count(input.user_arguments, "--overlap") > 0 || turns_switch_on(environment, "SLURM_OVERLAP") ||
           input.inside_task || (has_ordinary_step_id(environment) && lookup(environment, "SLURM_PTY_PORT"));
}

/// The nodes of one run of srun.
struct AgentStep {
    int component = 0;
    std::set<int> nodes;
    int total_gpus = 0;
    /// The resources of each node beside its GPUs, as --gres takes them.
    std::string other_resources;
    /// The job's other nodes that hold less. Slurm 22.05 refuses the step for their sake, unless they are excluded.
    std::vector<std::string> smaller_hosts;
};

std::vector<std::string> hosts_with_less(const std::map<std::string, NodeResources>& held,
                                         const std::vector<std::string>& hosts) {
    int most_gpus = 0;
    for (const std::string& host : hosts) most_gpus = std::max(most_gpus, held.at(host).gpus);
    const std::set<std::string> own{hosts.begin(), hosts.end()};
    std::vector<std::string> smaller;
    for (const auto& [host, resources] : held) {
        if (!own.contains(host) && (resources.gpus < most_gpus || resources.others != held.at(hosts.front()).others))
            smaller.push_back(host);
    }
    return smaller;
}

/// Nodes share a step unless they differ in something that srun can only ask for equally on all.
std::vector<AgentStep> divide_into_steps(const StarterInput& input, const std::string& job_details) {
    std::map<std::string, NodeResources> held =
        resources_by_host(job_details, lookup(input.environment, "SLURM_JOB_ID").value_or(""));
    const bool is_known = !held.empty();
    const bool overlaps = overlaps_other_steps(input);
    std::map<std::tuple<int, int, std::string>, AgentStep> by_shape;
    for (int node = 0; node < std::ssize(input.hosts); ++node) {
        const Host& host = input.host(node);
        const NodeResources& resources = held[host.name];
        const std::string others = join(resources.others, ",");
        AgentStep& step = by_shape[{host.scheduler_index, overlaps ? resources.gpus : 0, others}];
        step.component = host.scheduler_index;
        step.nodes.insert(node);
        step.total_gpus += resources.gpus;
        step.other_resources = others;
    }
    std::vector<AgentStep> steps;
    for (auto& [shape, step] : by_shape) {
        if (!is_known) step.total_gpus = guess_gpus(input.environment, static_cast<int>(step.nodes.size()));
        step.smaller_hosts = hosts_with_less(held, names_of(input.hosts, step.nodes));
        steps.push_back(std::move(step));
    }
    return steps;
}

std::vector<std::string> resource_options(const AgentStep& step, bool overlaps) {
    std::vector<std::string> options;
    if (overlaps) options.emplace_back("--overlap");
    // A step that names no resource inherits all of the job's, and one that names some gets only those.
    if (step.total_gpus == 0) return options;
    const int nodes = static_cast<int>(step.nodes.size());
    if (overlaps && step.total_gpus % nodes != 0) {
        reject_input(
            "the nodes hold different numbers of GPUs, which a step that overlaps another must name for each, and "
            "scontrol does not tell them; put scontrol in PATH, or ask for --gpus-per-node");
    }
    // With --overlap, --gpus quietly gives the first node a single GPU.
    options.push_back(overlaps ? fmt::format("--gpus-per-node={}", step.total_gpus / nodes)
                               : fmt::format("--gpus={}", step.total_gpus));
    if (!step.other_resources.empty()) options.push_back("--gres=" + step.other_resources);
    if (!step.smaller_hosts.empty()) options.push_back("--exclude=" + join(step.smaller_hosts, ","));
    return options;
}

/// The hosts in a line such as "srun: error: node02: task 1: Exited with exit code 2".
std::optional<std::string> hosts_of_failed_task(const std::string& text) {
    constexpr std::string_view start = "srun: error: ";
    for (const std::string& line : split(text, '\n')) {
        const std::size_t end = line.find(": task", start.size());
        if (line.starts_with(start) && end != std::string::npos)
            return printable(line.substr(start.size(), end - start.size()));
    }
    return std::nullopt;
}

/// `scontrol FORMAT show WHAT JOB`.
std::string show_of_job(const char* format, const char* what, const Environment& environment) {
    const auto job = lookup(environment, "SLURM_JOB_ID");
    const auto scontrol = find_in_path("scontrol", environment);
    return job && scontrol ? run_for_output({*scontrol, format, "show", what, *job}, environment, 20s) : "";
}

std::string ask_slurm_for_job(const Environment& environment) { return show_of_job("-d", "job", environment); }

StarterCommand srun_command(const StarterInput& input, const AgentStep& step, bool has_its_whole_component) {
    StarterCommand command{.nodes = step.nodes};
    // One task per node with all that the job holds there, however it was asked for. An agent that fails is dlaunch's
    // business, so srun must not end the others. There is no --job-name, which would replace SLURM_JOB_NAME.
    command.words = {"srun",
                     fmt::format("--nodes={}", step.nodes.size()),
                     fmt::format("--ntasks={}", step.nodes.size()),
                     "--ntasks-per-node=1",
                     "--whole",
                     "--gpu-bind=none",
                     "--cpu-bind=none",
                     "--mem=0",
                     "--mpi=none",
                     "--export=ALL",
                     "--input=all",
                     "--kill-on-bad-exit=0",
                     "--wait=0",
                     "--no-kill"};
    extend(command.words, resource_options(step, overlaps_other_steps(input)));
    if (!has_its_whole_component) command.words.push_back("--nodelist=" + join(names_of(input.hosts, step.nodes), ","));
    if (lookup(input.environment, "SLURM_HET_SIZE"))
        command.words.push_back(fmt::format("--het-group={}", step.component));
    extend(command.words, input.user_arguments);
    extend(command.words, agent_words(input, "SLURMD_NODENAME"));

    // clang-format off
    command.unset = {
        // srun reads the allocation's request from these, and would shrink or refuse the step.
        "SRUN_CPUS", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_PER_", "SLURM_GPUS", "SLURM_GPU_BIND", "SLURM_TRES_",
        "SLURM_GRES", "SLURM_STEP_GRES", "SLURM_DISTRIB", "SLURM_CPU_BIND", "SLURM_MEM_PER", "SLURM_EXACT",
        "SLURM_EXCLUSIVE", "SLURM_HOSTFILE",
        // These would change or divert what an agent prints when it cannot start.
        "SLURM_LABELIO", "SLURM_PTY_", "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR",
    };
    // clang-format on
    // A rank that is killed for memory is dlaunch's business too. An srun before 24.11 would refuse the option.
    command.set = {{"SLURM_OOM_KILL_STEP", "0"}};
    command.advice =
        fmt::format("every node must see {}; --launcher-arg passes options to srun", input.executable.string());
    command.harmless_messages = {"lacks support for cpu binding"};  // Its answer to --cpu-bind=none.
    command.failed_hosts = hosts_of_failed_task;
    command.tied = false;  // TERM to srun would kill the agents before they had cleaned up.
    return command;
}

}  // namespace

std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details) {
    const std::vector<AgentStep> steps = divide_into_steps(input, job_details);
    std::vector<StarterCommand> commands;
    commands.reserve(steps.size());
    for (const AgentStep& step : steps) {
        const bool is_only_step = std::ranges::count(steps, step.component, &AgentStep::component) == 1;
        commands.push_back(srun_command(input, step, input.whole_allocation && is_only_step));
    }
    return commands;
}

std::map<std::string, SlurmNode> read_slurm_nodes(const std::string& job_details, const std::string& steps,
                                                  const Environment& environment) {
    const std::string job = lookup(environment, "SLURM_JOB_ID").value_or("");
    std::map<std::string, SlurmNode> nodes;
    for (const auto& [host, resources] : resources_by_host(job_details, job)) nodes[host].gpus = resources.gpus;
    for (const std::string& line : split(steps, '\n')) {
        // As in "StepId=7.0 UserId=1000 ... NodeList=node[01-02] ...". The script's own steps have names, not numbers.
        const std::vector<std::string> fields = words(line);
        if (fields.empty() || !fields.front().starts_with("StepId=")) continue;
        const std::string step = split(fields.front(), '.').back();
        const auto list =
            std::ranges::find_if(fields, [](const std::string& field) { return field.starts_with("NodeList="); });
        if (!parse_integer(step) || step == lookup(environment, "SLURM_STEP_ID") || list == fields.end()) continue;
        const std::string hosts = list->substr(list->find('=') + 1);
        if (hosts.empty() || hosts == "(null)") continue;  // It waits for its nodes.
        for (const std::string& host : expand_hosts(hosts, "scontrol")) {
            if (const auto node = nodes.find(host); node != nodes.end()) node->second.has_step = true;
        }
    }
    return nodes;
}

std::map<std::string, SlurmNode> ask_slurm_about_nodes(const Environment& environment) {
    return read_slurm_nodes(ask_slurm_for_job(environment), show_of_job("-o", "step", environment), environment);
}

constexpr Starter srun_starter{
    .name = "srun",
    .commands = [](const StarterInput& input) { return srun_commands(input, ask_slurm_for_job(input.environment)); },
};

}  // namespace dlaunch
