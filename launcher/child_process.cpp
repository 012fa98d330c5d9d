#include "launcher/child_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "common/exec.hpp"
#include "common/failure.hpp"
#include "common/signals.hpp"
#include "common/socket.hpp"

namespace dlaunch {

ChildProcess::ChildProcess(Options options) {
    Pipe input = make_pipe();
    Pipe output = make_pipe();
    write_all(input.write.get(), options.input);
    input.write.reset();
    std::vector<std::string> assignments = to_assignments(options.environment);
    const pid_t parent = ::getpid();

    pid_ = ::fork();
    if (pid_ < 0) throw_errno("start ", options.words.front(), " on ", this_host());
    if (pid_ == 0) {
        ::setsid();
        if (options.tied) ::prctl(PR_SET_PDEATHSIG, SIGTERM);
        ::dup2(input.read.get(), STDIN_FILENO);
        ::dup2(output.write.get(), STDOUT_FILENO);
        ::dup2(output.write.get(), STDERR_FILENO);
        if (options.descriptor_limit != 0) restore_descriptor_limit(options.descriptor_limit);
        reset_signals();
        const int error = ::getppid() == parent ? execute(options.words.front(), options.words, assignments) : ESRCH;
        write_all(STDERR_FILENO, cat(options.words.front(), ": ", error_text(error), '\n'));
        ::_exit(exit_code::not_found);
    }
    output_ = std::move(output.read);
}

ChildProcess::~ChildProcess() {
    if (exit_code()) return;
    signal(SIGKILL);
    ::waitpid(pid_, nullptr, 0);
}

std::optional<int> ChildProcess::exit_code() {
    int status = 0;
    if (!exit_code_ && ::waitpid(pid_, &status, WNOHANG) == pid_) {
        exit_code_ = WIFSIGNALED(status) ? exit_code::of_signal(WTERMSIG(status)) : WEXITSTATUS(status);
    }
    return exit_code_;
}

void ChildProcess::signal(int signal) {
    // The group does not exist until the child has run setsid.
    if (!exit_code() && ::kill(-pid_, signal) != 0) ::kill(pid_, signal);
}

std::string run_for_output(std::vector<std::string> words, const Environment& environment, Duration timeout) {
    const ChildProcess child{{.words = std::move(words), .environment = environment}};
    const TimePoint deadline = Clock::now() + timeout;
    std::string text;
    std::array<char, 8192> chunk{};
    for (pollfd readable{child.output(), POLLIN, 0}; ::poll(&readable, 1, poll_timeout(deadline)) > 0;) {
        const ssize_t got = ::read(child.output(), chunk.data(), chunk.size());
        if (got <= 0) break;
        text.append(chunk.data(), static_cast<std::size_t>(got));
    }
    return text;
}

}  // namespace dlaunch
