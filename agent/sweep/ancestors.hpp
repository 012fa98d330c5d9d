#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/os/environment.hpp"

namespace dlaunch {

/// This process's parent, that one's, and so on.
[[nodiscard]] std::vector<pid_t> list_ancestors();

/// The variables with which a process was started. Empty for another user's.
[[nodiscard]] Environment first_variables_of(pid_t pid);

/// The variables as the scheduler set them, before a script could change them: those with which the topmost process of
/// its job was started, among this one and its ancestors. Empty outside a job.
[[nodiscard]] Environment variables_from_scheduler(const std::string& scheduler_job);

}  // namespace dlaunch
