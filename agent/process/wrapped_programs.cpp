#include "agent/process/wrapped_programs.hpp"

#include <unistd.h>

#include <csignal>
#include <set>

#include "agent/evidence/process_status.hpp"
#include "agent/process/children.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// The kernel keeps this much of a program's name.
constexpr std::size_t process_name_bytes = 15;

bool is_sandbox(pid_t pid) {
    const std::string name = process_name(pid);
    if (name != "starter") return name == "bwrap" || name == "starter-suid" || name == "appinit" || name == "sinit";
    const std::string path = read_link(fmt::format("/proc/{}/exe", pid));
    return contains(path, "/apptainer/") || contains(path, "/singularity/");
}

/// squashfuse and its kin serve the container's files, which the program needs to its last moment.
bool serves_image(pid_t pid) {
    const std::string name = process_name(pid);
    return name.starts_with("squashfuse") || name == "fuse-overlayfs" || name == "fuse2fs" || name == "gocryptfs";
}

}  // namespace

std::vector<pid_t> stop_inside_sandbox(pid_t child, int signal) {
    if (!is_sandbox(child)) return {};
    std::set<pid_t> sandbox{child};
    std::set<pid_t> groups;
    std::vector<pid_t> reached;
    for (const Descendant& process : list_descendants(child)) {
        if (sandbox.contains(process.parent)) {
            if (is_sandbox(process.pid)) sandbox.insert(process.pid);
            if (sandbox.contains(process.pid) || serves_image(process.pid)) continue;
            groups.insert(::getpgid(process.pid));
        }
        if (!groups.contains(::getpgid(process.pid)) || !process.signal(signal)) continue;
        process.signal(SIGCONT);
        reached.push_back(process.pid);
    }
    if (!reached.empty()) reached.insert(reached.end(), sandbox.begin(), sandbox.end());
    return reached;
}

void signal_program(pid_t child, std::string_view wrapper, int signal) {
    const auto is_passed_over = [&](pid_t pid) {
        const std::string name = process_name(pid);
        const bool wraps = name == "bwrap" || (!wrapper.empty() && name == wrapper.substr(0, process_name_bytes));
        return wraps && !process_catches(pid, signal);
    };
    bool delivered = false;
    std::set<pid_t> passed_over{child};
    for (const Descendant& process : is_passed_over(child) ? list_descendants(child) : std::vector<Descendant>{}) {
        if (!passed_over.contains(process.parent)) continue;
        if (is_passed_over(process.pid)) {
            passed_over.insert(process.pid);
        } else {
            delivered |= process.signal(signal);
        }
    }
    if (!delivered) ::kill(child, signal);
}

}  // namespace dlaunch
