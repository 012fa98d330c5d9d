#pragma once

// Between `dlaunchctl attach` and the agent of a rank, by way of the control port and a launcher's link. Field order is
// wire format.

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

struct AttachRequest {
    enum class Kind : int { open, input, leave };
    Kind kind = Kind::open;
    int rank = 0;
    /// What was typed. There is one piece for each `wants_input`.
    std::string bytes;
    /// The window, at first and whenever it has changed.
    std::optional<TerminalShape> shape;
};

struct AttachReply {
    enum class Kind : int {
        opened,       ///< The text is the rank's latest output.
        output,       ///< The text is what the rank wrote, or the echo.
        wants_input,  ///< The last piece has been passed on.
        waits,        ///< The rank has read all of its input and waits for more.
        ended,        ///< The text says why.
        refused,      ///< The text says why.
        elsewhere,    ///< This dlaunch has no way to the rank.
    };
    Kind kind = Kind::opened;
    int rank = 0;
    std::string text;

    [[nodiscard]] bool is_last() const { return kind >= Kind::ended; }
};

}  // namespace dlaunch
