#include "agent/io/console.hpp"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

bool errors_take_escapes() {
    return ::isatty(STDERR_FILENO) == 1 && lookup(current_environment(), "TERM").value_or("dumb") != "dumb";
}

struct stat status_of(int fd) {
    struct stat status{};
    ::fstat(fd, &status);
    return status;
}

}  // namespace

bool errors_share_output() {
    const struct stat output = status_of(STDOUT_FILENO);
    const struct stat errors = status_of(STDERR_FILENO);
    return output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

std::unique_ptr<JobConsole> open_standard_console(EventLoop& loop, JobConsole::ReaderGone reader_gone) {
    return std::make_unique<Console>(loop, std::move(reader_gone));
}

Console::Console(EventLoop& loop, ReaderGone reader_gone)
    : reader_gone_{std::move(reader_gone)},
      output_{loop, STDOUT_FILENO, [this] { review(); }},
      review_{loop},
      log_{"dlaunch", [this](std::string_view lines) { put(Channel::errors, own_source, lines); }} {
    if (!errors_share_output()) errors_.emplace(loop, STDERR_FILENO, [this] { review(); });
    if (S_ISFIFO(status_of(STDOUT_FILENO).st_mode)) watch_for_closed_pipe(loop);
}

/// A job that has gone quiet would otherwise hold its GPUs long after `head` has exited.
void Console::watch_for_closed_pipe(EventLoop& loop) {
    // Through an epoll of its own, because a Watch would make the pipe non-blocking for everybody.
    pipe_events_.reset(::epoll_create1(EPOLL_CLOEXEC));
    epoll_event only_errors{};
    if (!pipe_events_ || ::epoll_ctl(pipe_events_.get(), EPOLL_CTL_ADD, STDOUT_FILENO, &only_errors) != 0) return;
    // A job that is about to finish anyway keeps its own exit code.
    pipe_watch_.emplace(loop, pipe_events_.get()).when_readable([this] {
        review_.after(1s, [this] { lose_reader(); });
    });
}

void Console::put(Channel channel, int source, std::string_view bytes, std::string_view prefix) {
    erase_count();
    stream(channel).writer.write(stream(channel).file, source, bytes, prefix);
}

void Console::write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) {
    put(channel, source_of(rank, channel), bytes, prefix);
}

void Console::say(const std::string& text) {
    if (stream(Channel::errors).writer.takes_notes()) log_.say(text);
}

void Console::say_loudly(const std::string& text) {
    if (!errors_take_escapes() || lookup(current_environment(), "NO_COLOR")) {
        say(text);
        return;
    }
    // A Log escapes control characters, so the colour is added to what comes out of it.
    const auto put_in_colour = [this](std::string_view lines) {
        const std::size_t begin = lines.find(' ') + 1;
        const std::size_t end = lines.find('\n');
        put(Channel::errors, own_source,
            fmt::format("{}\x1b[1;31m{}\x1b[0m{}", lines.substr(0, begin), lines.substr(begin, end - begin),
                        lines.substr(end)));
    };
    Log{"dlaunch", put_in_colour}.say(text);
}

void Console::show_count(const std::string& text, bool fleeting) {
    if (text.empty()) {
        erase_count();
        return;
    }
    if (!fleeting) copy_count(text);
    if (!errors_take_escapes()) {
        if (!fleeting) say(text);
        return;
    }
    // A line that wraps cannot be erased.
    winsize size{};
    const std::size_t width = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 4 ? size.ws_col : 80;
    Stream& errors = stream(Channel::errors);
    errors.writer.write(errors.file, std::nullopt,
                        fmt::format("{}{}", erase_line, printable("dlaunch: " + text, width - 4)));
    count_shown_ = true;
}

void Console::erase_count() {
    Stream& errors = stream(Channel::errors);
    if (std::exchange(count_shown_, false)) errors.writer.write(errors.file, std::nullopt, erase_line);
}

bool Console::congested(Channel channel) const {
    return (channel == Channel::errors && errors_ ? *errors_ : output_).writer.congested();
}

void Console::when_flushed(Callback flushed) {
    erase_count();
    flushed_ = std::move(flushed);
    pipe_watch_.reset();
    review_.soon([this] { review(); });
}

void Console::review() {
    const int error = output_.file->error();
    if (error == EPIPE || (errors_ && errors_->file->error() == EPIPE)) {
        lose_reader();
    } else if (error != 0 && !std::exchange(warned_, true)) {
        say(fmt::format("cannot write to standard output on {}: {}; the job goes on, but its output is being lost",
                        this_host(), error_text(error)));
    }
    notify_drained();
    if (flushed_ && output_.writer.unwritten() == 0 && (!errors_ || errors_->writer.unwritten() == 0)) {
        std::exchange(flushed_, nullptr)();
    }
}

void Console::lose_reader() {
    if (reader_gone_) std::exchange(reader_gone_, nullptr)({.signal = SIGPIPE, .host = this_host()});
}

}  // namespace dlaunch
