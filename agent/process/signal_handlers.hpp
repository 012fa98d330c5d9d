#pragma once

// Which of a rank's processes would act on a signal, and not die of it.

#include <sys/types.h>

#include <vector>

#include "agent/process/children.hpp"

namespace dlaunch {

[[nodiscard]] bool is_shell(pid_t pid);

/// For a shell, whether it has a trap for the signal. For any other program, whether it catches or awaits it.
[[nodiscard]] bool handles_signal(pid_t pid, int signal);

/// The processes below this child that handle the signal, and have none above them that does.
[[nodiscard]] std::vector<Descendant> topmost_handlers(pid_t child, int signal);

}  // namespace dlaunch
