// Grid Engine.

#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

std::optional<Allocation> sge_allocation(const LaunchContext& context) {
    // ABCI lists whole nodes in the first, and sets the second as well.
    for (const char* variable : {"SGE_JOB_HOSTLIST", "PE_HOSTFILE"}) {
        if (const auto path = lookup(context.environment, variable)) {
            return allocation_of(variable, read_first_column(*path, variable), context.host);
        }
    }
    return std::nullopt;
}

std::optional<std::string> sge_job_id(const Environment& environment) {
    // Other programs set JOB_ID too.
    return lookup(environment, "SGE_ROOT") ? lookup(environment, "JOB_ID") : std::nullopt;
}

StarterCommand qrsh_command(const StarterInput& input, int node) {
    return batch_command(input, node, "qrsh", {"-inherit", "-nostdin", input.host(node).name},
                         quoted_agent_words(input, node));
}

constexpr Starter qrsh{
    .name = "qrsh",
    .needs_ticket_file = true,
    .kills_job_after_loss = true,
    .commands = [](const StarterInput& input) { return command_per_node(input, qrsh_command); },
};

}  // namespace

constexpr Scheduler sge_scheduler{
    .name = "sge",
    .job_id = sge_job_id,
    .allocation = sge_allocation,
    .starter = &qrsh,
};

}  // namespace dlaunch
