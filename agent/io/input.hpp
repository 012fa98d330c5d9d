#pragma once

// dlaunch's standard input, on its way to one rank. It travels to agents, so field order is wire format.

#include <optional>
#include <string>

#include "common/protocol/attach_messages.hpp"

namespace dlaunch {

/// One piece of input, the end of it, or a new size of the window.
struct Input {
    std::string bytes;
    bool end = false;
    std::optional<TerminalShape> resized;
};

/// The rank can take another piece.
struct InputWanted {};

}  // namespace dlaunch
