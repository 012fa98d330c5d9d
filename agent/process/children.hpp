#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "common/os/descriptor.hpp"

namespace dlaunch {

// A process id is safe to signal only while it is an unreaped child's. So a subreaper ends a tree from the top: each
// death hands it the next generation. Since Linux 5.1 it can also reach further down, through a process's descriptor.

void become_subreaper();

/// This process's children. It keeps its file open, and so works when no descriptor is left.
class ChildList {
public:
    ChildList();

    [[nodiscard]] std::vector<pid_t> read() const;

private:
    UniqueFd file_;
};

/// A process below a child, with a descriptor that stands for it whoever gets its id later.
struct Descendant {
    pid_t pid = 0;
    pid_t parent = 0;
    UniqueFd handle;

    /// Returns whether it was still there.
    bool signal(int signal) const;  // NOLINT(*-use-nodiscard)
};

/// All below this process, or below a child of it, each after its parent. None where they cannot be signalled safely.
[[nodiscard]] std::vector<Descendant> list_descendants(pid_t root);

/// Signals the child's process group, or the child alone if that is this process's group too.
void signal_child_and_group(pid_t child, int signal);

/// Signals these children, their groups, and as many of their descendants as can be reached without waiting for a
/// death. A process may get the signal more than once, so it is for SIGKILL, SIGSTOP and SIGCONT.
void signal_trees(const std::vector<pid_t>& children, int signal);

[[nodiscard]] bool is_stopped_child(pid_t child);

/// How long to wait before the next look at this many children. Each look costs time for every child, so a look at each
/// death would cost their number squared.
[[nodiscard]] Clock::duration pause_after_listing(std::size_t children);

/// Kills and reaps every descendant that passes the test. Gives up after a few seconds on those that cannot die.
/// SIGCHLD must be blocked.
void kill_descendants(const std::function<bool(pid_t)>& belongs_to_job, const ChildList& list = {});

}  // namespace dlaunch
