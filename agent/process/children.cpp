#include "agent/process/children.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/diagnosis/process_status.hpp"
#include "common/failure.hpp"
#include "common/os/folder.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {

void become_subreaper() {
    default_signal(SIGCHLD);  // If it came ignored, the kernel would discard exit codes.
    if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("become a subreaper");
}

std::vector<pid_t> list_children() {
    siginfo_t any{};
    if (::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return {};

    // Orphans go to the main thread. Kernels built without that file need a search.
    const pid_t self = ::getpid();
    const auto listed = read_file(fmt::format("/proc/self/task/{}/children", self), 64U << 20U);
    std::vector<pid_t> children;
    for (const std::string& name : listed ? words(*listed) : list_folder("/proc")) {
        const auto pid = parse_integer(name);
        if (!pid || (!listed && parent_of(static_cast<pid_t>(*pid)) != self)) continue;
        // /proc may belong to another pid namespace; waitid cannot be wrong.
        if (::waitid(P_PID, static_cast<id_t>(*pid), &any, WEXITED | WNOHANG | WNOWAIT) == 0) {
            children.push_back(static_cast<pid_t>(*pid));
        }
    }
    return children;
}

void signal_child_and_group(pid_t child, int signal) {
    const pid_t group = ::getpgid(child);
    ::kill(group > 1 && group != ::getpgrp() ? -group : child, signal);
}

void kill_descendants(const std::function<bool(pid_t)>& belongs_to_job) {
    const SignalQueue deaths{{SIGCHLD}};
    const TimePoint deadline = Clock::now() + 10s;
    while (Clock::now() < deadline) {
        bool any_left = false;
        bool any_reaped = false;
        for (const pid_t child : list_children()) {
            if (!belongs_to_job(child)) continue;
            any_left = true;
            signal_child_and_group(child, SIGKILL);
            any_reaped |= ::waitpid(child, nullptr, WNOHANG) == child;
        }
        if (!any_left) return;
        if (!any_reaped) becomes_ready(deaths.fd(), POLLIN, deadline);
        while (deaths.next()) {
        }
    }
}

}  // namespace dlaunch
