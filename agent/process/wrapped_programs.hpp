#pragma once

// Signals for a program that is not the keeper's child, but runs below one: in a sandbox, under --wrap, or
// in a shell script.

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/process/signal_handlers.hpp"

namespace dlaunch {

/// If the child is a sandbox, sends a stop signal to the program's process group inside, and to no process of the
/// sandbox itself. bwrap would die of it, perhaps taking the program along, and Apptainer would pass it on a second
/// time.
///
/// Returns the processes that got it, and the sandbox's. If there are none, signal the child like any other.
[[nodiscard]] std::vector<pid_t> stop_inside_sandbox(pid_t child, int signal);

/// Which process has a handler for a signal.
enum class HandledBy { child, descendant, none };

/// Signals the child alone, unless that is a shell, bwrap or `wrapper` and has no handler for the signal. It would then
/// die instead of passing the signal on, which therefore goes to the topmost processes below it that have one.
/// `wrapper` is a file's name, or empty.
///
/// If no process handles the signal, the program gets it all the same.
[[nodiscard]] HandledBy signal_program(pid_t child, std::string_view wrapper, int signal, ScriptReader& reader);

/// Whether a child that has ended, and is not reaped yet, was a shell or a wrapper to its end. It began as `path`.
[[nodiscard]] bool was_shell_or_wrapper(pid_t child, const std::string& path, std::string_view wrapper,
                                        ScriptReader& reader);

/// A signal to every process of a job has killed the leader of this group. Finds, among the children that it has left,
/// the program that has outlived the signal.
[[nodiscard]] std::optional<pid_t> find_surviving_program(const std::vector<pid_t>& children, pid_t group, int signal,
                                                          ScriptReader& reader);

}  // namespace dlaunch
