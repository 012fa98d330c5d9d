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

}  // namespace

std::optional<Pty> open_pty(const TerminalShape& shape) {
    Pty pty{UniqueFd{::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)}};
    std::array<char, 64> name{};
    if (!pty.master || ::grantpt(pty.master.get()) != 0 || ::unlockpt(pty.master.get()) != 0 ||
        ::ptsname_r(pty.master.get(), name.data(), name.size()) != 0) {
        return std::nullopt;
    }
    pty.slave.reset(::open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC));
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
