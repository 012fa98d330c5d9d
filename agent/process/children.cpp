#include "agent/process/children.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <thread>

#include "agent/evidence/process_status.hpp"
#include "common/failure.hpp"
#include "common/os/folder.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t longest_child_list = 64U << 20U;
/// SYS_pidfd_send_signal, which older headers lack. It is the same on x86, Arm and POWER.
constexpr long pidfd_send_signal_call = 424;

/// A descriptor that stands for the process that has this id now, whoever gets the id later.
UniqueFd open_process(std::string_view pid) {
    return UniqueFd{::open(fmt::format("/proc/{}", pid).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
}

bool signal_process(const UniqueFd& process, int signal) {
    return ::syscall(pidfd_send_signal_call, process.get(), signal, nullptr, 0) == 0;
}

/// False before Linux 5.1, and where /proc belongs to another namespace.
bool can_signal_descendants() {
    return read_link("/proc/self") == std::to_string(::getpid()) && signal_process(open_process("self"), 0);
}

std::set<std::string> child_ids(const UniqueFd& process) {
    const std::filesystem::path threads = fmt::format("/proc/self/fd/{}/task", process.get());
    std::set<std::string> ids;
    for (const std::string& thread : list_folder(threads)) {
        for (std::string& id : words(read_file(threads / thread / "children", longest_child_list).value_or("")))
            ids.insert(std::move(id));
    }
    return ids;
}

/// A descriptor for each child of the process, by id.
std::map<std::string, UniqueFd> open_children(const UniqueFd& process) {
    std::map<std::string, UniqueFd> opened;
    for (const std::string& id : child_ids(process)) opened[id] = open_process(id);
    if (opened.empty()) return {};
    // An id may have been reused before it was opened. If it is listed again, its descriptor is the child's or is dead.
    const std::set<std::string> listed = child_ids(process);
    std::erase_if(opened, [&](const auto& child) { return !child.second || !listed.contains(child.first); });
    return opened;
}

void open_children(const UniqueFd& process, std::deque<UniqueFd>& found) {
    for (auto& [id, child] : open_children(process)) found.push_back(std::move(child));
}

}  // namespace

bool Descendant::signal(int signal) const { return signal_process(handle, signal); }

std::vector<Descendant> list_descendants(pid_t root) {
    std::vector<Descendant> found;
    if (!can_signal_descendants()) return found;
    const auto add_children = [&found](pid_t parent, const UniqueFd& handle) {
        for (auto& [id, child] : open_children(handle))
            found.push_back({static_cast<pid_t>(parse_integer(id).value_or(0)), parent, std::move(child)});
    };
    add_children(root, open_process(std::to_string(root)));
    // NOLINTNEXTLINE(*-loop-convert): it grows meanwhile.
    for (std::size_t index = 0; index < found.size(); ++index) add_children(found[index].pid, found[index].handle);
    return found;
}

void become_subreaper() {
    default_signal(SIGCHLD);  // If it came ignored, the kernel would discard exit codes.
    if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("become a subreaper");
}

// Orphans go to the main thread.
ChildList::ChildList()
    : file_{::open(fmt::format("/proc/self/task/{}/children", ::getpid()).c_str(), O_RDONLY | O_CLOEXEC)} {}

std::vector<pid_t> ChildList::read() const {
    siginfo_t any{};
    if (::waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return {};

    // Kernels built without the file need a search.
    const pid_t self = ::getpid();
    const auto listed =
        ::lseek(file_.get(), 0, SEEK_SET) == 0 ? read_all(file_.get(), longest_child_list) : std::nullopt;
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

void signal_trees(const std::vector<pid_t>& children, int signal) {
    const bool reaches_down = can_signal_descendants();
    std::set<pid_t> groups;
    std::deque<UniqueFd> descendants;
    // Each is asked for its children while it still has them, and dies before it can react to their deaths.
    for (const pid_t child : children) {
        if (reaches_down) open_children(open_process(std::to_string(child)), descendants);
        // A signal to a group costs time for each member, and all of them may be children.
        if (groups.insert(::getpgid(child)).second) signal_child_and_group(child, signal);
        ::kill(child, signal);
        for (; !descendants.empty(); descendants.pop_front()) {
            open_children(descendants.front(), descendants);
            signal_process(descendants.front(), signal);
        }
    }
}

bool is_stopped_child(pid_t child) {
    siginfo_t stop{};
    return ::waitid(P_PID, static_cast<id_t>(child), &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 && stop.si_pid == child;
}

Clock::duration pause_after_listing(std::size_t children) { return static_cast<int>(children) * 50us; }

void kill_descendants(const std::function<bool(pid_t)>& belongs_to_job, const ChildList& list) {
    const TimePoint deadline = Clock::now() + 10s;
    while (Clock::now() < deadline) {
        std::vector<pid_t> children = list.read();
        std::erase_if(children, std::not_fn(belongs_to_job));
        if (children.empty()) return;
        signal_trees(children, SIGKILL);
        std::this_thread::sleep_for(pause_after_listing(children.size()));
        const auto reaped = [](pid_t child) { return ::waitpid(child, nullptr, WNOHANG) == child; };
        if (std::ranges::count_if(children, reaped) == 0) await_signal(SIGCHLD, deadline);
    }
}

}  // namespace dlaunch
