#include "launcher/schedulers/slurm.hpp"

#include <numeric>

#include "common/failure.hpp"
#include "common/net/address.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "launcher/schedulers/job_control.hpp"
#include "launcher/schedulers/scheduler.hpp"
#include "launcher/schedulers/slurm_requeue.hpp"

namespace dlaunch {
namespace {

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
    if (!has_ordinary_step_id(environment) || !value("SLURM_STEP_NODELIST") || !value("SLURM_PROCID")) return false;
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
    if (text("SLURM_OOM_KILL_STEP") == "1") {
        tasks.restart_warning =
            "SLURM_OOM_KILL_STEP=1 has Slurm end every task when one process is killed for memory; give srun "
            "--oom-kill-step=0";
    }

    // srun usually runs on the first node, and its address needs no name service.
    tasks.first_task_at = {tasks.hosts.front()};
    const auto srun_address = Address::parse(text("SLURM_LAUNCH_NODE_IPADDR"));
    if (srun_address && !srun_address->is_loopback()) tasks.first_task_at.push_back(srun_address->text());
    return tasks;
}

}  // namespace

bool has_ordinary_step_id(const Environment& environment) {
    // The batch, extern and interactive steps have ids from this one up, which Slurm 26.05 prints as negative.
    constexpr std::int64_t first_special_step = 0xfffffff0;
    const auto step = parse_integer(lookup(environment, "SLURM_STEP_ID").value_or(""));
    return step && *step >= 0 && *step < first_special_step;
}

constexpr Scheduler slurm_scheduler{
    .name = "slurm",
    .job_id = [](const Environment& environment) { return lookup(environment, "SLURM_JOB_ID"); },
    .allocation = slurm_allocation,
    .starter = &srun_starter,
    .sets_slurm_variables = true,
    .tasks = slurm_tasks,
    .task_command = "srun",
    .tasks_per_node_option = "--ntasks-per-node",
    .ask_about_job = ask_slurm_about_job,
    .requeue = requeue_in_slurm,
};

}  // namespace dlaunch
