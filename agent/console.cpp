#include "agent/console.hpp"

#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "common/failure.hpp"
#include "common/socket.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t congestion_bytes = 1U << 20U;
constexpr int own_source = -1;

struct stat status_of(int fd) {
    struct stat status{};
    ::fstat(fd, &status);
    return status;
}

}  // namespace

Console::Console(EventLoop& loop, std::function<void(const StopRequest&)> reader_gone)
    : reader_gone_{std::move(reader_gone)}, output_{loop, STDOUT_FILENO, [this] { review(); }}, review_{loop} {
    const struct stat output = status_of(STDOUT_FILENO);
    const struct stat errors = status_of(STDERR_FILENO);
    if (output.st_dev != errors.st_dev || output.st_ino != errors.st_ino) {
        errors_.emplace(loop, STDERR_FILENO, [this] { review(); });
    }
    if (S_ISFIFO(output.st_mode)) watch_for_closed_pipe(loop);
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

void Console::write(int rank, Channel channel, std::string_view bytes) {
    writer(channel).write(2 * rank + (channel == Channel::errors ? 1 : 0), bytes);
}

void Console::say(const std::string& text) {
    // Even notes must not pile up without bound behind a reader that has stalled for good.
    FileWriter& errors = writer(Channel::errors);
    if (errors.unwritten() < 256 * congestion_bytes) errors.write(own_source, prefix_lines("dlaunch: ", text));
}

bool Console::congested(Channel channel) const {
    return (channel == Channel::errors && errors_ ? *errors_ : output_).unwritten() > congestion_bytes;
}

void Console::when_flushed(Callback flushed) {
    flushed_ = std::move(flushed);
    pipe_watch_.reset();
    review_.soon([this] { review(); });
}

void Console::review() {
    const int error = output_.error();
    if (error == EPIPE || (errors_ && errors_->error() == EPIPE)) {
        lose_reader();
    } else if (error != 0 && !std::exchange(warned_, true)) {
        say(cat("cannot write to standard output on ", this_host(), ": ", error_text(error),
                "; the job goes on, but its output is being lost"));
    }
    relieve();
    if (flushed_ && output_.unwritten() == 0 && (!errors_ || errors_->unwritten() == 0)) {
        std::exchange(flushed_, nullptr)();
    }
}

void Console::lose_reader() {
    if (reader_gone_) std::exchange(reader_gone_, nullptr)({.signal = SIGPIPE, .host = this_host()});
}

}  // namespace dlaunch
