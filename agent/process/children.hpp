#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace dlaunch {

// A process id is safe to signal only while it is an unreaped child's. So a subreaper ends a tree from the
// top: each death hands it the next generation.

void become_subreaper();

[[nodiscard]] std::vector<pid_t> list_children();

/// Signals the child's process group, or the child alone if that is this process's group too.
void signal_child_and_group(pid_t child, int signal);

/// Kills and reaps every descendant that passes the test. Gives up after a few seconds on those that cannot die.
void kill_descendants(const std::function<bool(pid_t)>& belongs_to_job);

}  // namespace dlaunch
