#include "agent/sweep/ancestors.hpp"

#include <unistd.h>

#include <algorithm>

#include "agent/evidence/process_status.hpp"
#include "common/os/descriptor.hpp"
#include "common/text.hpp"

namespace dlaunch {

std::vector<pid_t> list_ancestors() {
    constexpr std::size_t most = 256;  // A process id that is used again meanwhile could close a circle.
    std::vector<pid_t> ancestors;
    for (pid_t pid = ::getppid(); pid > 0 && ancestors.size() < most; pid = parent_of(pid)) ancestors.push_back(pid);
    return ancestors;
}

Environment first_variables_of(pid_t pid) {
    return from_assignments(split(read_file(fmt::format("/proc/{}/environ", pid), 8U << 20U).value_or(""), '\0'));
}

Environment variables_from_scheduler(const std::string& scheduler_job) {
    if (scheduler_job.empty()) return {};
    const auto names_job = [&](const auto& variable) {
        return variable.first.ends_with("ID") && variable.second == scheduler_job;
    };
    std::vector<pid_t> line = list_ancestors();
    line.insert(line.begin(), ::getpid());
    Environment topmost;
    for (const pid_t pid : line) {
        Environment variables = first_variables_of(pid);
        if (std::ranges::none_of(variables, names_job)) break;
        topmost = std::move(variables);
    }
    return topmost;
}

}  // namespace dlaunch
