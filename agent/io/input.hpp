#pragma once

// dlaunch's standard input, on its way to one rank. It travels to agents, so field order is wire format.

#include <cstdint>
#include <optional>
#include <string>

namespace dlaunch {

/// The user's terminal, for which the rank gets a pty.
struct TerminalShape {
    std::uint16_t rows = 0;
    std::uint16_t columns = 0;
    std::uint8_t erase_key = 0;
    /// dlaunch's standard error is the terminal too.
    bool takes_errors = false;
};

/// One piece of input, the end of it, or a new size of the window.
struct Input {
    std::string bytes;
    bool end = false;
    std::optional<TerminalShape> resized;
};

/// The rank can take another piece.
struct InputWanted {};

}  // namespace dlaunch
