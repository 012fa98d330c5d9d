#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

struct ReceivedSignal {
    int number = 0;
    int sender = 0;  ///< A process id; 0 for the kernel or a terminal.
};

/// Blocks signals and queues them on a descriptor. Create it before any thread, which inherits the mask.
class SignalQueue {
public:
    explicit SignalQueue(const std::vector<int>& signals);

    [[nodiscard]] int fd() const { return fd_.get(); }
    [[nodiscard]] std::optional<ReceivedSignal> next() const;

private:
    UniqueFd fd_;
};

/// Turns signals into callbacks on a loop.
class SignalWatch {
public:
    SignalWatch(EventLoop& loop, const std::vector<int>& signals, std::function<void(ReceivedSignal)> received);

private:
    void listen();

    SignalQueue queue_;
    Watch watch_;
    std::function<void(ReceivedSignal)> received_;
};

/// Blocks every signal in this thread for a while. A thread that is started meanwhile inherits that, and so never takes
/// a signal that is meant for a SignalQueue.
class AllSignalsBlocked {
public:
    AllSignalsBlocked();
    ~AllSignalsBlocked();
    AllSignalsBlocked(const AllSignalsBlocked&) = delete;
    AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;

private:
    sigset_t before_{};
};

void block_signals(const std::vector<int>& signals);
void unblock_signals(const std::vector<int>& signals);
/// The first of these blocked signals that has been sent and not yet taken.
[[nodiscard]] std::optional<int> pending_signal(const std::vector<int>& signals);
/// Takes a blocked signal, or returns at the deadline.
void await_signal(int signal, TimePoint deadline);
/// For a child that is about to exec: nothing blocked, nothing ignored.
void reset_signals();

/// Does what Ctrl-Z would have, for a process that blocks SIGTSTP. Returns once the process is continued.
void suspend_self();
[[nodiscard]] bool is_ignored(int signal);
void ignore_signal(int signal);
void default_signal(int signal);

/// "SIGTERM", or "signal 40".
[[nodiscard]] std::string signal_name(int signal);
/// As kill takes it: "SIGTERM", "term" or "15".
[[nodiscard]] std::optional<int> signal_number(std::string_view name);

}  // namespace dlaunch
