// OpenPBS, PBS Professional and Torque.

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/schedulers/job_control.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

/// Whether pbsdsh started this process, going by PBS_TASKNUM.
/// A script's number is 1. A task's is eight hex digits in OpenPBS, and a larger number in Torque.
bool is_task_of_pbsdsh(const Environment& environment) {
    return lookup(environment, "PBS_JOBID") && lookup(environment, "PBS_TASKNUM").value_or("1") != "1";
}

/// The nodefile in PBS's spool folder. OpenPBS does not tell the tasks on the first host where it is.
std::optional<std::filesystem::path> find_spooled_nodefile(const Environment& environment) {
    constexpr std::string_view key = "PBS_HOME=";
    std::filesystem::path home = "/var/spool/pbs";
    const std::string settings = read_file(lookup(environment, "PBS_CONF_FILE").value_or("/etc/pbs.conf")).value_or("");
    for (const std::string& line : split(settings, '\n')) {
        if (line.starts_with(key)) home = trim(std::string_view{line}.substr(key.size()));
    }
    const std::filesystem::path path = home / "aux" / lookup(environment, "PBS_JOBID").value_or("");
    return is_file(path) ? std::optional{path} : std::nullopt;
}

/// A host has a line for each of its chunks' mpiprocs.
std::optional<std::vector<std::string>> read_nodefile(const Environment& environment) {
    std::optional<std::filesystem::path> path = lookup(environment, "PBS_NODEFILE");
    if (!path && is_task_of_pbsdsh(environment)) path = find_spooled_nodefile(environment);
    return path ? std::optional{read_first_column(*path, "PBS_NODEFILE")} : std::nullopt;
}

Allocation allocation_of_nodefile(const std::vector<std::string>& lines, const LaunchContext& context) {
    Allocation allocation = allocation_of("PBS_NODEFILE", lines, context.host);
    if (allocation.own_node) return allocation;

    // Either PBS has another name for this host, or its chunk has ncpus=0: the number counts such hosts, and the file
    // leaves them out. A script need not guess, since a starter reaches the right host in both cases. It does guess
    // for a single host without pbsdsh, as in a container.
    const bool must_guess = is_task_of_pbsdsh(context.environment) ||
                            (allocation.hosts.size() == 1 && !find_in_path("pbsdsh", context.environment));
    const auto number = lookup_number(context.environment, "PBS_NODENUM");
    if (must_guess && number && *number < std::ssize(allocation.hosts)) allocation.own_node = number;
    return allocation;
}

std::optional<Allocation> pbs_allocation(const LaunchContext& context) {
    const auto lines = read_nodefile(context.environment);
    return lines ? std::optional{allocation_of_nodefile(*lines, context)} : std::nullopt;
}

std::optional<TaskGroup> pbs_tasks(const LaunchContext& context) {
    const Environment& environment = context.environment;
    if (!is_task_of_pbsdsh(environment)) return std::nullopt;

    // One agent per host: OpenPBS does not tell a task which line of the nodefile it stands for.
    TaskGroup tasks{.evidence = fmt::format("PBS_TASKNUM={}", printable(environment.at("PBS_TASKNUM")))};
    tasks.job_id = fmt::format("pbs-{}", environment.at("PBS_JOBID"));
    tasks.node = lookup_number(environment, "PBS_NODENUM", most_members - 1).value_or(0);
    if (const auto lines = read_nodefile(environment)) {
        const Allocation allocation = allocation_of_nodefile(*lines, context);
        tasks.hosts = names_of(allocation.hosts);
        tasks.size = static_cast<int>(tasks.hosts.size());
        if (!allocation.own_node)
            reject_input("{} is not in PBS_NODEFILE; run dlaunch in the job script, without pbsdsh", context.host);
        tasks.node = allocation.own_node;
        tasks.first_task_at = {tasks.hosts.front()};
        // A task cannot tell whether pbsdsh was given -n, and so this is no error.
        const std::string& own = tasks.hosts.at(static_cast<std::size_t>(*allocation.own_node));
        if (const auto count = std::ranges::count(*lines, own); count > 1) {
            tasks.twin_warning = fmt::format(
                "PBS_NODEFILE has {} lines for {}, and pbsdsh without -n starts a dlaunch for each, where one is "
                "needed; leave pbsdsh out, and run dlaunch in the job script",
                count, own);
        }
    } else {
        tasks.size = lookup_number(environment, "PBS_NUM_NODES", most_members).value_or(0);  // Torque.
    }
    tasks.rank = *tasks.node;
    tasks.one_host = tasks.size == 1;
    return tasks;
}

StarterCommand pbsdsh_command(const StarterInput& input, int node) {
    // -n takes a line of the nodefile, and no shell is involved.
    return batch_command(input, node, "pbsdsh", {"-n", std::to_string(input.host(node).scheduler_index), "--"},
                         agent_words(input, std::to_string(node)));
}

constexpr Starter pbsdsh{
    .name = "pbsdsh",
    .needs_ticket_file = true,
    .commands = [](const StarterInput& input) { return command_per_node(input, pbsdsh_command); },
};

}  // namespace

constexpr Scheduler pbs_scheduler{
    .name = "pbs",
    .job_id = [](const Environment& environment) { return lookup(environment, "PBS_JOBID"); },
    .allocation = pbs_allocation,
    .starter = &pbsdsh,
    .tasks = pbs_tasks,
    .task_command = "pbsdsh",
    .ask_about_job = ask_pbs_about_job,
};

}  // namespace dlaunch
