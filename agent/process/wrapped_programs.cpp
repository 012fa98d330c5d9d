#include "agent/process/wrapped_programs.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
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

bool is_wrapper(pid_t pid, std::string_view wrapper) {
    const std::string name = process_name(pid);
    return name == "bwrap" || (!wrapper.empty() && name == wrapper.substr(0, process_name_bytes));
}

/// Returns false if the child is no wrapper, or has nothing below it.
bool signal_below_wrappers(pid_t child, std::string_view wrapper, int signal) {
    if (!is_wrapper(child, wrapper)) return false;
    bool delivered = false;
    std::set<pid_t> passed_over{child};
    for (const Descendant& process : list_descendants(child)) {
        if (!passed_over.contains(process.parent)) continue;
        if (is_wrapper(process.pid, wrapper)) {
            passed_over.insert(process.pid);
        } else {
            delivered |= process.signal(signal);
        }
    }
    return delivered;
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

HandledBy signal_program(pid_t child, std::string_view wrapper, int signal, ScriptReader& reader) {
    if (handles_signal(child, signal, reader)) {
        ::kill(child, signal);
        return HandledBy::child;
    }
    if (is_shell(child) || is_wrapper(child, wrapper)) {
        bool delivered = false;
        for (const Descendant& handler : topmost_handlers(child, signal, reader)) delivered |= handler.signal(signal);
        if (delivered) return HandledBy::descendant;
    }
    if (!signal_below_wrappers(child, wrapper, signal)) ::kill(child, signal);
    return HandledBy::none;
}

bool was_shell_or_wrapper(pid_t child, const std::string& path, std::string_view wrapper, ScriptReader& reader) {
    // Only its name is left. That is a script's own, unless the script has replaced itself with another program.
    const std::string name = process_name(child);
    if (is_shell_name(name) || is_wrapper(child, wrapper)) return true;
    // A script may become a program of its own name, as pyenv's `python` does. Every shell catches SIGCHLD.
    if (name.starts_with("python") || !process_catches(child, SIGCHLD)) return false;
    return name == std::filesystem::path{path}.filename().string().substr(0, process_name_bytes) &&
           is_shell_script(path, reader);
}

std::optional<pid_t> find_surviving_program(const std::vector<pid_t>& children, pid_t group, int signal,
                                            ScriptReader& reader) {
    std::optional<pid_t> ended;
    for (const pid_t child : children) {
        if (::getpgid(child) != group) continue;
        siginfo_t end{};
        if (::waitid(P_PID, static_cast<id_t>(child), &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == child) {
            if (end.si_code == CLD_EXITED && !ended) ended = child;  // It was quick to save.
        } else if (handles_signal(child, signal, reader) || !topmost_handlers(child, signal, reader).empty()) {
            return child;
        }
    }
    return ended;
}

}  // namespace dlaunch
