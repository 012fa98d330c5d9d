#include "agent/io/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {

std::optional<TerminalShape> find_terminal() {
    termios modes{};
    winsize size{};
    if (::tcgetattr(STDIN_FILENO, &modes) != 0 || ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
    return TerminalShape{size.ws_row, size.ws_col, modes.c_cc[VERASE], ::isatty(STDERR_FILENO) == 1};
}

bool is_in_foreground() {
    const pid_t group = ::tcgetpgrp(STDIN_FILENO);
    return group <= 0 || group == ::getpgrp();
}

RawTerminal::RawTerminal() {
    if (::tcgetattr(STDIN_FILENO, &before_) != 0) return;
    raw_ = before_;
    raw_.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | IEXTEN);
    raw_.c_iflag &= ~static_cast<tcflag_t>(ICRNL);
    raw_.c_cc[VMIN] = 1;
    raw_.c_cc[VTIME] = 0;

    start_guard();
    ::tcsetattr(STDIN_FILENO, TCSANOW, &raw_);
}

void RawTerminal::start_guard() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
    Pipe guard_pipe{UniqueFd{ends[0]}, UniqueFd{ends[1]}};
    std::vector<int> others;
    for (const std::string& name : list_folder("/proc/self/fd")) {
        const auto fd = static_cast<int>(parse_integer(name).value_or(0));
        if (fd != STDIN_FILENO && fd != guard_pipe.read.get()) others.push_back(fd);
    }
    guard_ = ::fork();
    if (guard_ == 0) {
        // Other threads may have held locks, so this makes only system calls.
        sigset_t all;
        ::sigfillset(&all);
        ::sigprocmask(SIG_SETMASK, &all, nullptr);
        ::prctl(PR_SET_NAME, "terminal-guard");
        for (const int fd : others) ::close(fd);
        char nothing = 0;
        if (::read(guard_pipe.read.get(), &nothing, 1) == 0) restore();
        ::_exit(0);
    }
    if (guard_ < 0) return;
    ::setpgid(guard_, guard_);  // Out of the way of a SIGKILL for dlaunch's group.
    guard_pipe_ = std::move(guard_pipe.write);
}

RawTerminal::~RawTerminal() {
    if (guard_pipe_) {
        guard_pipe_.reset();
        ::kill(guard_, SIGCONT);
        ::waitpid(guard_, nullptr, 0);
    }
    if (is_in_foreground()) restore();
}

/// Modes that a shell has set since are left alone.
void RawTerminal::restore() const {
    termios now{};
    if (::tcgetattr(STDIN_FILENO, &now) == 0 && now.c_lflag == raw_.c_lflag && now.c_iflag == raw_.c_iflag)
        ::tcsetattr(STDIN_FILENO, TCSANOW, &before_);
}

}  // namespace dlaunch
