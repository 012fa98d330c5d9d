#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "agent/io/terminal.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread_callback.hpp"

namespace dlaunch {

/// Reads dlaunch's standard input for a rank, one piece for each request. A thread does the reading, since the
/// descriptor is shared with the shell and must stay blocking.
class StdinReader {
public:
    /// Make it before any thread. It leaves the input and the terminal alone until the first `request`.
    StdinReader(EventLoop& loop, std::function<void(const Input&)> deliver);
    ~StdinReader();
    StdinReader(const StdinReader&) = delete;
    StdinReader& operator=(const StdinReader&) = delete;

    void request();

private:
    struct Shared;
    static void read_on_request(Shared& shared, const Callback& post);
    void collect();
    void claim_terminal();
    void react(int signal);

    EventLoop& loop_;
    std::function<void(const Input&)> deliver_;
    std::shared_ptr<Shared> shared_;
    std::optional<ThreadCallback> on_loop_;
    std::optional<SignalWatch> terminal_signals_;
    std::optional<RawTerminal> raw_;
    bool ended_ = false;
};

/// False for /dev/null, which is not worth forwarding.
[[nodiscard]] bool has_input();

}  // namespace dlaunch
