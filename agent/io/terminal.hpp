#pragma once

#include <termios.h>

#include <optional>

#include "agent/io/input.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// Empty unless standard input and output are both a terminal. In a pipeline, a pager may want the keys.
[[nodiscard]] std::optional<TerminalShape> find_terminal();

/// Whether this process may read the terminal on its standard input and change its modes.
[[nodiscard]] bool is_in_foreground();

/// Has the terminal pass on each key at once and without echo, since the rank's pty does the editing. Ctrl-C and
/// Ctrl-Z still go to dlaunch. A guard process puts the modes back if this one is killed.
class RawTerminal {
public:
    RawTerminal();
    ~RawTerminal();
    RawTerminal(const RawTerminal&) = delete;
    RawTerminal& operator=(const RawTerminal&) = delete;

private:
    /// Does nothing at the limit on processes or descriptors. Only a SIGKILL then leaves the terminal raw.
    void start_guard();
    void restore() const;

    termios before_{};
    termios raw_{};
    pid_t guard_ = 0;
    UniqueFd guard_pipe_;
};

}  // namespace dlaunch
