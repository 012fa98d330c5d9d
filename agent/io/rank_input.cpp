#include "agent/io/rank_input.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace dlaunch {
namespace {

void set_size(int pty, const TerminalShape& shape) {
    const winsize size{shape.rows, shape.columns};
    ::ioctl(pty, TIOCSWINSZ, &size);
}

UniqueFd open_slave(int master, int flags) {
    std::array<char, 64> name{};
    if (::ptsname_r(master, name.data(), name.size()) != 0) return {};
    return UniqueFd{::open(name.data(), flags | O_NOCTTY | O_CLOEXEC)};
}

}  // namespace

std::optional<Pty> open_pty(const TerminalShape& shape) {
    Pty pty{UniqueFd{::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)}};
    if (!pty.master || ::grantpt(pty.master.get()) != 0 || ::unlockpt(pty.master.get()) != 0) return std::nullopt;
    pty.slave = open_slave(pty.master.get(), O_RDWR);
    termios modes{};
    if (!pty.slave || ::tcgetattr(pty.slave.get(), &modes) != 0) return std::nullopt;
    // The user's own terminal turns line ends into its kind, and keys into signals.
    modes.c_oflag &= ~static_cast<tcflag_t>(ONLCR);
    modes.c_lflag &= ~static_cast<tcflag_t>(ISIG);
    modes.c_iflag |= IUTF8;
    modes.c_cc[VERASE] = shape.erase_key;
    ::tcsetattr(pty.slave.get(), TCSANOW, &modes);
    set_size(pty.slave.get(), shape);
    return pty;
}

void set_erase_key(int master, std::uint8_t key) {
    termios modes{};
    if (::tcgetattr(master, &modes) != 0) return;
    modes.c_cc[VERASE] = key;
    ::tcsetattr(master, TCSANOW, &modes);
}

bool is_awaited(int master) {
    // A line editor such as readline waits in select, and shows only by the modes that it has set.
    termios modes{};
    if (::tcgetattr(master, &modes) == 0 && (modes.c_lflag & ICANON) == 0) return true;
    // Linux lets in one reader at a time. A read of no bytes takes nothing, and fails only if another has the turn.
    const UniqueFd slave = open_slave(master, O_RDONLY | O_NONBLOCK);
    char nothing = 0;
    return slave && ::read(slave.get(), &nothing, 0) < 0 && errno == EAGAIN;
}

RankInput::RankInput(EventLoop& loop, UniqueFd write_end, Callback want)
    : fd_{std::move(write_end)}, watch_{std::in_place, loop, fd_.get()}, want_{std::move(want)} {
    flush();
}

void RankInput::take(const Input& input) {
    if (input.resized && fd_) set_size(fd_.get(), *input.resized);
    if (input.bytes.empty() && !input.end) return;
    unwritten_ += input.bytes;
    ended_ |= input.end;
    flush();
}

void RankInput::flush() {
    if (!watch_) return;
    watch_->when_writable([this] {
        const ssize_t written = ::write(fd_.get(), unwritten_.data(), unwritten_.size());
        const bool reader_gone = written < 0 && errno != EAGAIN;
        if (written > 0) unwritten_.erase(0, static_cast<std::size_t>(written));
        if (reader_gone || (ended_ && unwritten_.empty())) {
            watch_.reset();
            fd_.reset();
        } else if (unwritten_.empty()) {
            want_();
        } else {
            flush();
        }
    });
}

}  // namespace dlaunch
