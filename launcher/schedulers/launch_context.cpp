#include "launcher/schedulers/launch_context.hpp"

#include <unistd.h>

#include "agent/diagnosis/process_status.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// The step that a slurmstepd serves, from its process title: "slurmstepd: [22.batch]".
std::string step_of(pid_t step_daemon) {
    const std::string title = read_file(fmt::format("/proc/{}/cmdline", step_daemon)).value_or("");
    const std::size_t dot = title.find('.', title.find('['));
    const std::size_t end = title.find_first_of("] +", dot);
    return end == std::string::npos ? "" : title.substr(dot + 1, end - dot - 1);
}

}  // namespace

LaunchContext read_launch_context() {
    LaunchContext context{current_environment(), this_host()};
    if (!lookup(context.environment, "SLURM_STEP_ID")) return context;

    context.parent_is_slurm = is_slurm_step_daemon(::getppid());
    context.has_terminal = has_controlling_terminal();
    for (pid_t ancestor = ::getppid(); ancestor > 1; ancestor = parent_of(ancestor)) {
        if (!is_slurm_step_daemon(ancestor)) continue;
        context.slurm_step = step_of(ancestor);
        break;
    }
    return context;
}

}  // namespace dlaunch
