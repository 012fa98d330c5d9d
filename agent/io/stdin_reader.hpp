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
    /// Leaves the input and the terminal alone until the first `request`. Unless the input is `wanted`, it is empty.
    StdinReader(EventLoop& loop, bool wanted, std::function<void(const Input&)> deliver);
    ~StdinReader();
    StdinReader(const StdinReader&) = delete;
    StdinReader& operator=(const StdinReader&) = delete;

    void request();
    /// Calls back with SIGTSTP just before Ctrl-Z suspends this process, and with SIGCONT after that.
    void announce_suspensions(EventLoop& loop, std::function<void(int)> announce);

private:
    enum class State { untouched, reading, ended };
    struct Shared;
    static void read_on_request(Shared& shared, const Callback& post);
    void collect();
    void claim_terminal();
    void react(ReceivedSignal signal);
    void suspend(ReceivedSignal signal);

    std::function<void(const Input&)> deliver_;
    std::shared_ptr<Shared> shared_;
    ThreadCallback on_loop_;
    std::optional<SignalWatch> terminal_signals_;
    /// For Ctrl-Z alone, where the terminal is not the input.
    std::optional<SignalWatch> suspend_signal_;
    std::function<void(int)> announce_;
    std::optional<RawTerminal> raw_;
    State state_;
};

/// False for /dev/null, which is not worth forwarding.
[[nodiscard]] bool has_input();

}  // namespace dlaunch
