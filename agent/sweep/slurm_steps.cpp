#include "agent/sweep/slurm_steps.hpp"

#include <unistd.h>

#include <algorithm>

#include "agent/evidence/process_status.hpp"
#include "agent/sweep/ancestors.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

pid_t as_pid(const std::string& text) { return static_cast<pid_t>(parse_integer(text).value_or(0)); }

}  // namespace

bool runs_beside_srun() {
    const std::string siblings = read_file(fmt::format("/proc/{0}/task/{0}/children", ::getppid())).value_or("");
    return std::ranges::any_of(words(siblings),
                               [](const std::string& pid) { return process_name(as_pid(pid)) == "srun"; });
}

std::vector<std::string> gpus_of_other_steps(const Environment& environment) {
    std::vector<std::string> gpus;
    for (const std::string& name : list_folder("/proc")) {
        const pid_t pid = as_pid(name);
        // An agent's step has all of the node's GPUs, and its claim says which it uses.
        if (pid == 0 || !is_slurm_step_daemon(parent_of(pid)) || process_name(pid) == "dlaunch") continue;
        const Environment task = first_variables_of(pid);
        const auto is_same = [&](const char* variable) {
            return lookup(task, variable) == lookup(environment, variable);
        };
        if (const auto list = lookup(task, "SLURM_STEP_GPUS");
            list && is_same("SLURM_JOB_ID") && !is_same("SLURM_STEP_ID"))
            extend(gpus, split(*list, ','));
    }
    return gpus;
}

}  // namespace dlaunch
