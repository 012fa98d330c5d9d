#include "launcher/schedulers/slurm.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "common/failure.hpp"
#include "common/net/address.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

/// The step ids from this one up stand for the batch, extern and interactive steps.
constexpr std::int64_t first_special_step = 0xfffffff0;

/// Expands Slurm's list of counts: "2(x3),1" is 2, 2, 2, 1.
std::vector<int> expand_counts(const std::string& text, std::string_view variable) {
    std::vector<int> counts;
    for (const std::string& item : split(text, ',')) {
        const std::size_t repeat_at = item.ends_with(')') ? item.find("(x") : std::string::npos;
        const auto count = parse_integer(item.substr(0, repeat_at));
        const auto repeats =
            repeat_at == std::string::npos ? 1 : parse_integer(item.substr(repeat_at + 2, item.size() - repeat_at - 3));
        if (!count || !repeats || *count < 1 || *count > most_ranks_per_member || *repeats < 1 ||
            *repeats > most_members - std::ssize(counts)) {
            reject_input("{} should look like 8(x2),4 but is {}; unset it, or use --standalone", variable, quote(text));
        }
        counts.insert(counts.end(), static_cast<std::size_t>(*repeats), static_cast<int>(*count));
    }
    return counts;
}

/// Whether srun started this process as one of its tasks.
/// Batch scripts and interactive shells have most of a task's variables too, some left over from other steps.
bool is_task_of_srun(const LaunchContext& context) {
    const Environment& environment = context.environment;
    const auto value = [&](const char* name) { return lookup(environment, name); };
    const auto step = parse_integer(value("SLURM_STEP_ID").value_or(""));
    if (!step || *step < 0 || *step >= first_special_step || !value("SLURM_STEP_NODELIST") || !value("SLURM_PROCID"))
        return false;
    if (!context.slurm_step.empty() && !parse_integer(context.slurm_step)) return false;

    // Under `srun --pty bash` only the first task has a user to type the command. A later srun inherits the port.
    const bool in_shell = !context.parent_is_slurm && (context.has_terminal || value("SLURM_STEP_NUM_TASKS") == "1");
    if (value("SLURM_PTY_PORT") && value("SLURM_PROCID") == "0" && in_shell) return false;
    if (!context.slurm_step.empty()) return true;

    // With no step daemon in sight, as in a container, stale values show by disagreeing with the job's own.
    const auto agree = [&](const char* a, const char* b) { return !value(a) || !value(b) || value(a) == value(b); };
    const std::vector<std::string> hosts =
        expand_hosts(value("SLURM_STEP_NODELIST").value_or(""), "SLURM_STEP_NODELIST");
    const auto node = static_cast<std::size_t>(lookup_number(environment, "SLURM_NODEID").value_or(0));
    return node < hosts.size() && value("SLURMD_NODENAME").value_or(hosts[node]) == hosts[node] &&
           agree("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") && agree("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
}

std::optional<Allocation> slurm_allocation(const LaunchContext& context) {
    const Environment& environment = context.environment;
    const std::string variable = lookup(environment, "SLURM_JOB_NODELIST") ? "SLURM_JOB_NODELIST" : "SLURM_NODELIST";
    if (!lookup(environment, variable)) return std::nullopt;

    std::vector<std::string> names;
    std::vector<int> components;
    for (int component = 0;; ++component) {
        const bool heterogeneous = component < lookup_number(environment, "SLURM_HET_SIZE").value_or(0);
        const std::string source = heterogeneous ? fmt::format("SLURM_JOB_NODELIST_HET_GROUP_{}", component) : variable;
        const auto list = lookup(environment, source);
        if (!list || (!heterogeneous && component > 0)) break;
        for (std::string& name : expand_hosts(*list, source)) names.push_back(std::move(name));
        check_host_count(names.size(), source);
        components.resize(names.size(), component);
    }
    Allocation allocation =
        allocation_of(variable, names, lookup(environment, "SLURMD_NODENAME").value_or(context.host));
    for (Host& host : allocation.hosts)
        host.scheduler_index = components[static_cast<std::size_t>(host.scheduler_index)];
    allocation.holds_own_node = lookup(environment, "SLURMD_NODENAME").has_value();
    return allocation;
}

/// Slurm shows --no-kill neither in a task's variables nor through scontrol. All that a task can see is the variable
/// that stands for the option, which srun takes for "on" if it is empty too.
std::string warning_on_no_kill(const Environment& environment) {
    const auto variable = environment.find("SLURM_NO_KILL");
    const bool is_set = variable != environment.end();
    if (is_set && lower_case(variable->second) != "off" && lower_case(variable->second) != "no") return {};
    return "Slurm ends this job when a node fails, unless srun and any sbatch or salloc around it have --no-kill. "
           "dlaunch cannot see that option; `export SLURM_NO_KILL=set` gives it to srun, and ends this warning";
}

std::optional<TaskGroup> slurm_tasks(const LaunchContext& context) {
    if (!is_task_of_srun(context)) return std::nullopt;
    const Environment& environment = context.environment;
    const auto text = [&](const char* name, const char* otherwise = "") {
        return lookup(environment, name).value_or(otherwise);
    };

    TaskGroup tasks{.evidence = fmt::format("SLURM_STEP_ID={}", printable(text("SLURM_STEP_ID")))};
    // A requeued job keeps its id and numbers its steps from 0 again.
    tasks.job_id =
        fmt::format("slurm-{}.{}.{}", text("SLURM_JOB_ID"), text("SLURM_STEP_ID"), text("SLURM_RESTART_COUNT", "0"));
    tasks.rank = lookup_number(environment, "SLURM_PROCID").value_or(0);
    tasks.local_rank = lookup_number(environment, "SLURM_LOCALID", most_ranks_per_member - 1);
    tasks.node = lookup_number(environment, "SLURM_NODEID").value_or(0);
    tasks.hosts = expand_hosts(text("SLURM_STEP_NODELIST"), "SLURM_STEP_NODELIST");
    const char* counts =
        lookup(environment, "SLURM_STEP_TASKS_PER_NODE") ? "SLURM_STEP_TASKS_PER_NODE" : "SLURM_TASKS_PER_NODE";
    tasks.tasks_per_node = expand_counts(text(counts), counts);
    tasks.size = std::accumulate(tasks.tasks_per_node.begin(), tasks.tasks_per_node.end(), 0);
    if (tasks.tasks_per_node.size() != tasks.hosts.size() || tasks.rank >= tasks.size ||
        *tasks.node >= std::ssize(tasks.hosts)) {
        reject_input(
            "SLURM_STEP_NODELIST, {}, SLURM_NODEID and SLURM_PROCID disagree on {}; do not change them in the script, "
            "or use --standalone",
            counts, context.host);
    }
    tasks.tasks_here = tasks.tasks_per_node[static_cast<std::size_t>(*tasks.node)];
    tasks.crowded = tasks.size > std::ssize(tasks.hosts);
    tasks.one_host = tasks.hosts.size() == 1;
    tasks.node_failure_warning = warning_on_no_kill(environment);

    // srun usually runs on the first node, and its address needs no name service.
    tasks.first_task_at = {tasks.hosts.front()};
    const auto srun_address = Address::parse(text("SLURM_LAUNCH_NODE_IPADDR"));
    if (srun_address && !srun_address->is_loopback()) tasks.first_task_at.push_back(srun_address->text());
    return tasks;
}

/// The number of GPUs in a list of resources: "gpu:a100:2(IDX:0,3),gpu:4(IDX:4-7),nic:1" is 6.
int count_gpus(std::string_view resources) {
    std::string plain;
    bool in_parentheses = false;
    for (const char letter : resources) {
        if (!in_parentheses && letter != '(') plain += letter;
        if (letter == '(' || letter == ')') in_parentheses = letter == '(';
    }
    std::int64_t total = 0;
    for (const std::string& resource : split(plain, ',')) {
        const std::vector<std::string> parts = split(resource, ':');
        if (parts.front() == "gpu" || parts.front() == "gres/gpu")
            total += std::clamp<std::int64_t>(parse_integer(parts.back()).value_or(1), 0, 4096);
    }
    return static_cast<int>(total);
}

/// Each host's number of GPUs, from lines such as "Nodes=node[01-02] CPU_IDs=0-7 Mem=8000 GRES=gpu:8(IDX:0-7)".
std::map<std::string, int> gpus_by_host(const std::string& job_details) {
    std::map<std::string, int> gpus;
    for (const std::string& line : split(job_details, '\n')) {
        const std::vector<std::string> fields = words(line);
        if (fields.empty() || !fields.front().starts_with("Nodes=") || !fields.back().starts_with("GRES=")) continue;
        for (const std::string& host : expand_hosts(fields.front().substr(6), "scontrol"))
            gpus[host] = count_gpus(fields.back().substr(5));
    }
    return gpus;
}

/// The number of GPUs on these nodes where there is no scontrol. The variables tell the two common cases.
int guess_gpus(const Environment& environment, int nodes) {
    const auto count = [&](const char* name) {
        return parse_integer(split(lookup(environment, name).value_or(""), ':').back());
    };
    if (count("SLURM_GPUS") && count("SLURM_JOB_NUM_NODES") == nodes)
        return static_cast<int>(count("SLURM_GPUS").value_or(0));
    return nodes * static_cast<int>(count("SLURM_GPUS_ON_NODE").value_or(count("SLURM_GPUS_PER_NODE").value_or(0)));
}

/// Whether the agents' step must overlap another.
/// A shell that `srun --pty` gave is a step that holds resources, and another step would wait for it for ever.
bool is_beside_a_step(const StarterInput& input) {
    const auto step = parse_integer(lookup(input.environment, "SLURM_STEP_ID").value_or(""));
    return std::ranges::count(input.user_arguments, "--overlap") > 0 ||
           (step && *step < first_special_step && lookup(input.environment, "SLURM_PTY_PORT"));
}

std::vector<std::string> gpu_options(const StarterInput& input, const std::vector<std::string>& hosts,
                                     const std::map<std::string, int>& known) {
    const int nodes = static_cast<int>(hosts.size());
    int total = known.empty() ? guess_gpus(input.environment, nodes) : 0;
    int fewest = known.empty() ? total / nodes : INT32_MAX;
    for (const std::string& host : hosts) {
        if (known.empty()) break;
        const int gpus = known.contains(host) ? known.at(host) : 0;
        total += gpus;
        fewest = std::min(fewest, gpus);
    }
    if (!is_beside_a_step(input))
        return total == 0 ? std::vector<std::string>{} : std::vector{fmt::format("--gpus={}", total)};

    // With --overlap, --gpus quietly gives the first node a single GPU.
    if (total != fewest * nodes) {
        reject_input(
            "the nodes hold different numbers of GPUs, and Slurm cannot give those to a step that overlaps another; "
            "run dlaunch from sbatch or salloc, or ask for --gpus-per-node");
    }
    return total == 0 ? std::vector<std::string>{"--overlap"}
                      : std::vector<std::string>{"--overlap", fmt::format("--gpus-per-node={}", fewest)};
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

std::string ask_slurm_for_job(const Environment& environment) {
    const auto job = lookup(environment, "SLURM_JOB_ID");
    const auto scontrol = find_in_path("scontrol", environment);
    return job && scontrol ? run_for_output({*scontrol, "-d", "show", "job", *job}, environment, 20s) : "";
}

constexpr Starter srun{
    .name = "srun",
    .commands = [](const StarterInput& input) { return srun_commands(input, ask_slurm_for_job(input.environment)); },
};

}  // namespace

std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details) {
    const std::map<std::string, int> gpus = gpus_by_host(job_details);
    std::map<int, StarterCommand> by_component;
    for (int node = 0; node < std::ssize(input.hosts); ++node) {
        by_component[input.host(node).scheduler_index].nodes.insert(node);
    }

    std::vector<StarterCommand> commands;
    for (auto& [component, command] : by_component) {
        const std::vector<std::string> hosts = names_of(input.hosts, command.nodes);
        // One task per node with all that the job holds there, however it was asked for. An agent that fails
        // is dlaunch's business, so srun must not end the others.
        command.words = {"srun",
                         "--job-name=dlaunch",
                         fmt::format("--nodes={}", hosts.size()),
                         fmt::format("--ntasks={}", hosts.size()),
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
        extend(command.words, gpu_options(input, hosts, gpus));
        if (!input.whole_allocation) command.words.push_back("--nodelist=" + join(hosts, ","));
        if (lookup(input.environment, "SLURM_HET_SIZE"))
            command.words.push_back(fmt::format("--het-group={}", component));
        extend(command.words, input.user_arguments);
        extend(command.words, agent_words(input, "SLURMD_NODENAME"));

        // srun reads the allocation's request from these, and would shrink or refuse the step.
        command.unset = {"SRUN_CPUS",      "SLURM_NTASKS",  "SLURM_NPROCS",   "SLURM_CPUS_PER_", "SLURM_GPUS",
                         "SLURM_GPU_BIND", "SLURM_TRES_",   "SLURM_DISTRIB",  "SLURM_CPU_BIND",  "SLURM_MEM_PER",
                         "SLURM_EXACT",    "SLURM_LABELIO", "SLURM_HOSTFILE", "SLURM_PTY_"};
        command.advice =
            fmt::format("every node must see {}; --launcher-arg passes options to srun", input.executable.string());
        command.harmless_messages = {"lacks support for cpu binding"};  // Its answer to --cpu-bind=none.
        command.failed_hosts = hosts_of_failed_task;
        command.tied = false;  // TERM to srun would kill the agents before they had cleaned up.
        commands.push_back(std::move(command));
    }
    return commands;
}

constexpr Scheduler slurm_scheduler{
    .name = "slurm",
    .job_id = [](const Environment& environment) { return lookup(environment, "SLURM_JOB_ID"); },
    .allocation = slurm_allocation,
    .starter = &srun,
    .sets_slurm_variables = true,
    .tasks = slurm_tasks,
    .task_command = "srun",
    .tasks_per_node_option = "--ntasks-per-node",
};

}  // namespace dlaunch
