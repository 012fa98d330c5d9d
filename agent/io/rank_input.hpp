#pragma once

#include "agent/io/input.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

struct Pty {
    UniqueFd master;
    UniqueFd slave;
};

/// It is nobody's controlling terminal: when a wrapper script died, that would hang up on the program under it
/// in the middle of a checkpoint. Empty if the node has no pty to give.
[[nodiscard]] std::optional<Pty> open_pty(const TerminalShape& shape);

void set_erase_key(int master, std::uint8_t key);
/// Whether some process waits for what is typed at the pty.
[[nodiscard]] bool is_awaited(int master);

/// Feeds one rank's standard input, a pipe or a pty, at the pace at which the rank reads.
class RankInput {
public:
    /// `want` asks for a piece: at once, and whenever the last has been written.
    RankInput(EventLoop& loop, UniqueFd write_end, Callback want);

    void take(const Input& input);

private:
    void flush();

    UniqueFd fd_;
    std::optional<Watch> watch_;
    Callback want_;
    std::string unwritten_;
    bool ended_ = false;
};

}  // namespace dlaunch
