#include "agent/children.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/failure.hpp"
#include "common/folder.hpp"
#include "common/signals.hpp"

namespace dlaunch {
namespace {

/// /proc/PID/stat from its third field.
std::vector<std::string> stat_fields(std::string_view pid) {
    const std::string stat = read_file(cat("/proc/", pid, "/stat")).value_or("");
    return words(stat.substr(stat.rfind(')') + 1));  // The name may hold anything.
}

/// Numbered as in proc(5).
std::optional<std::int64_t> stat_field(std::string_view pid, std::size_t number) {
    const std::vector<std::string> fields = stat_fields(pid);
    return number - 3 < fields.size() ? parse_integer(fields[number - 3]) : std::nullopt;
}

}  // namespace

void become_subreaper() {
    default_signal(SIGCHLD);  // If it came ignored, the kernel would discard exit codes.
    if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("become a subreaper");
}

std::vector<pid_t> list_children() {
    siginfo_t any{};
    if (::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return {};

    // Orphans go to the main thread. Kernels built without that file need a search.
    const pid_t self = ::getpid();
    const auto listed = read_file(cat("/proc/self/task/", self, "/children"), 64U << 20U);
    std::vector<pid_t> children;
    for (const std::string& name : listed ? words(*listed) : list_folder("/proc")) {
        const auto pid = parse_integer(name);
        if (!pid || (!listed && stat_field(name, 4) != self)) continue;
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

pid_t parent_of(pid_t pid) { return static_cast<pid_t>(stat_field(cat(pid), 4).value_or(0)); }

char state_of(pid_t pid) {
    const std::vector<std::string> fields = stat_fields(cat(pid));
    return fields.empty() ? '?' : fields.front().front();
}

bool has_controlling_terminal() { return stat_field("self", 7).value_or(0) != 0; }

bool process_ignores(pid_t pid, int signal) {
    const auto ignored = static_cast<std::uint64_t>(stat_field(cat(pid), 33).value_or(0));
    return ((ignored >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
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
        pollfd death{deaths.fd(), POLLIN, 0};
        if (!any_reaped) ::poll(&death, 1, poll_timeout(deadline));
        while (deaths.next()) {
        }
    }
}

bool is_slurm_step_daemon(pid_t pid) { return pid > 0 && read_file(cat("/proc/", pid, "/comm")) == "slurmstepd\n"; }

}  // namespace dlaunch
