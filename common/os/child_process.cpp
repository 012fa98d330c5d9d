#include "common/os/child_process.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/os/readiness.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {

int shell_exit_code(int wait_status) {
    return WIFSIGNALED(wait_status) ? exit_code::of_signal(WTERMSIG(wait_status)) : WEXITSTATUS(wait_status);
}

void add_to_tail(std::string& tail, std::string_view text) {
    constexpr std::size_t tail_bytes = 4096;
    tail += text;
    tail.erase(0, tail.size() - std::min(tail.size(), tail_bytes));
}

ChildProcess::ChildProcess(Options options) {
    // If it came ignored, the kernel would discard exit codes. To set it again would discard a signal that is pending.
    if (is_ignored(SIGCHLD)) default_signal(SIGCHLD);
    Pipe input = make_pipe();
    Pipe output = make_pipe();
    set_nonblocking(input.write.get());  // Nobody reads yet, so a wait would never end.
    if (write_all(input.write.get(), options.input, Clock::now()) != 0) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot start {} on {}: its input of {} bytes does not fit a pipe",
                                  options.words.front(), this_host(), options.input.size())};
    }
    input.write.reset();
    pid_ = spawn({.path = options.words.front(),
                  .words = options.words,
                  .environment = to_assignments(options.environment),
                  .streams = {options.conversation.value_or(input.read.get()),
                              options.conversation.value_or(output.write.get()), output.write.get()},
                  .descriptor_limit = options.descriptor_limit,
                  .separation = options.own_session ? Separation::session : Separation::group_without_terminal,
                  .orphan_signal = options.tied ? SIGTERM : 0});
    if (pid_ < 0) throw_errno("start {} on {}", options.words.front(), this_host());
    output_ = std::move(output.read);
}

ChildProcess::~ChildProcess() {
    if (exit_code()) return;
    signal(SIGKILL);
    // The pipe closes as it dies. One that is stuck in the kernel is left to the system.
    ::waitpid(pid_, nullptr, becomes_ready(output_.get(), 0, Clock::now() + 200ms) ? 0 : WNOHANG);
}

bool ChildProcess::read_output(std::string& tail) const {
    std::array<char, 65536> chunk;  // NOLINT(*-member-init): a pipe's worth, filled by read.
    const ssize_t got = ::read(output_.get(), chunk.data(), chunk.size());
    if (got > 0) add_to_tail(tail, {chunk.data(), static_cast<std::size_t>(got)});
    return got != 0;
}

int ChildProcess::wait() {
    siginfo_t ended{};
    while (!exit_code_ && ::waitid(P_PID, static_cast<id_t>(pid_), &ended, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
    }
    return exit_code().value_or(exit_code::cannot_run);
}

std::optional<int> ChildProcess::exit_code() {
    int status = 0;
    if (!exit_code_ && ::waitpid(pid_, &status, WNOHANG) == pid_) exit_code_ = shell_exit_code(status);
    return exit_code_;
}

void ChildProcess::signal(int signal) {
    if (!exit_code()) ::kill(-pid_, signal);
}

CommandResult run_to_end(std::vector<std::string> words, const Environment& environment) {
    auto [own, theirs] = make_socket_pair();
    ChildProcess child{{.words = std::move(words), .environment = environment, .conversation = theirs.get()}};
    theirs.reset();
    CommandResult result;
    std::array<char, 8192> chunk{};
    // Both streams are read as they come, since the command would wait at either that filled up.
    std::array<pollfd, 2> streams{{{own.get(), POLLIN, 0}, {child.output(), POLLIN, 0}}};
    auto& [output, errors] = streams;
    while (output.fd >= 0 || errors.fd >= 0) {
        if (::poll(streams.data(), streams.size(), -1) < 0) continue;
        if (errors.revents != 0 && !child.read_output(result.errors)) errors.fd = -1;
        if (output.revents == 0) continue;
        const ssize_t got = ::read(output.fd, chunk.data(), chunk.size());
        if (got > 0) result.output.append(chunk.data(), static_cast<std::size_t>(got));
        if (got <= 0) output.fd = -1;
    }
    result.exit_code = child.wait();
    return result;
}

std::string run_for_output(std::vector<std::string> words, const Environment& environment, Duration timeout) {
    const ChildProcess child{{.words = std::move(words), .environment = environment}};
    const TimePoint deadline = Clock::now() + timeout;
    std::string text;
    std::array<char, 8192> chunk{};
    while (becomes_ready(child.output(), POLLIN, deadline)) {
        const ssize_t got = ::read(child.output(), chunk.data(), chunk.size());
        if (got <= 0) break;
        text.append(chunk.data(), static_cast<std::size_t>(got));
    }
    return text;
}

}  // namespace dlaunch
