#include "launcher/schedulers/launch_context.hpp"

#include <unistd.h>

#include "agent/evidence/process_status.hpp"
#include "agent/plan/mpi_programs.hpp"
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

/// That of the nearest slurmstepd above this process, if one can be seen.
std::string step_of_ancestor() {
    for (pid_t ancestor = ::getppid(); ancestor > 1; ancestor = parent_of(ancestor)) {
        if (is_slurm_step_daemon(ancestor)) return step_of(ancestor);
    }
    return {};
}

/// From a path such as /slurm/uid_1000/job_22/step_0, which a container's own process ids do not hide.
std::string step_of_cgroup() {
    constexpr std::string_view prefix = "/step_";
    const std::string groups = read_file("/proc/self/cgroup").value_or("");
    const std::size_t step = groups.find(prefix, groups.find("/job_"));
    if (step == std::string::npos) return {};
    const std::size_t begin = step + prefix.size();
    return groups.substr(begin, groups.find_first_of("/\n", begin) - begin);
}

bool has_lost_slurm_variables(const Environment& environment) {
    const bool in_container =
        lookup(environment, "APPTAINER_CONTAINER") || lookup(environment, "SINGULARITY_CONTAINER");
    return in_container && !lookup(environment, "SLURM_JOB_ID") &&
           (parse_integer(step_of_ancestor()) || parse_integer(step_of_cgroup()));
}

}  // namespace

LaunchContext read_launch_context() {
    LaunchContext context{current_environment(), this_host()};
    forget_outer_dlaunchs_mpi(context.environment);
    context.lost_slurm_variables = has_lost_slurm_variables(context.environment);
    if (!lookup(context.environment, "SLURM_STEP_ID")) return context;

    context.parent_is_slurm = is_slurm_step_daemon(::getppid());
    context.has_terminal = has_controlling_terminal();
    context.slurm_step = step_of_ancestor();
    return context;
}

}  // namespace dlaunch
