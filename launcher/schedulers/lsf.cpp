// IBM Spectrum LSF.

#include <algorithm>

#include "common/failure.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

/// Whether the first host is a launch node, which runs the script and computes nothing, as on Summit.
/// It has one slot. Elsewhere a first host with one slot does compute, so the name must say so too.
bool is_launch_node(const std::string& name, std::int64_t slots) {
    return slots == 1 && (name.starts_with("batch") || name.starts_with("launch") || name.starts_with("login"));
}

std::optional<Allocation> lsf_allocation(const LaunchContext& context) {
    std::string evidence;
    std::vector<std::string> names;
    std::int64_t slots_of_first = 0;
    if (const auto pairs = lookup(context.environment, "LSB_MCPU_HOSTS")) {
        evidence = "LSB_MCPU_HOSTS";
        const std::vector<std::string> fields = words(*pairs);
        for (std::size_t index = 0; index < fields.size(); index += 2) {
            const auto count = index + 1 < fields.size() ? parse_integer(fields[index + 1]) : std::nullopt;
            if (!count || *count < 0 || *count > INT32_MAX)
                reject_input("{} should look like 'a 4 b 4' but is {}; use --hosts", evidence, quote(*pairs));
            names.push_back(fields[index]);
            if (names.back() == names.front()) slots_of_first += *count;
        }
    } else if (const auto path = lookup(context.environment, "LSB_DJOB_HOSTFILE")) {
        evidence = "LSB_DJOB_HOSTFILE";
        names = read_first_column(*path, evidence);
        if (!names.empty()) slots_of_first = std::ranges::count(names, names.front());
    } else {
        return std::nullopt;
    }
    const bool has_others = std::ranges::any_of(names, [&](const std::string& name) { return name != names.front(); });
    if (has_others && is_launch_node(names.front(), slots_of_first)) names.erase(names.begin());
    return allocation_of(evidence, names, context.host);
}

/// blaunch numbers its tasks from 1. Each has the whole job's hosts, and none is told how many tasks there are.
std::optional<LaterTask> later_task_of_blaunch(const Environment& environment) {
    const auto number = parse_integer(lookup(environment, "LSF_PM_TASKID").value_or(""));
    if (!number || *number < 2) return std::nullopt;
    return LaterTask{"blaunch", fmt::format("LSF_PM_TASKID={}", *number)};
}

StarterCommand blaunch_command(const StarterInput& input, int node) {
    return batch_command(input, node, "blaunch", {"-n", input.host(node).name}, quoted_agent_words(input, node));
}

constexpr Starter blaunch{
    .name = "blaunch",
    .needs_ticket_file = true,
    .commands = [](const StarterInput& input) { return command_per_node(input, blaunch_command); },
};

}  // namespace

constexpr Scheduler lsf_scheduler{
    .name = "lsf",
    .job_id = [](const Environment& environment) { return lookup(environment, "LSB_JOBID"); },
    .allocation = lsf_allocation,
    .starter = &blaunch,
    .later_task = later_task_of_blaunch,
};

}  // namespace dlaunch
