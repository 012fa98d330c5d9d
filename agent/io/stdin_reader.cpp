#include "agent/io/stdin_reader.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "agent/evidence/process_status.hpp"
#include "common/os/readiness.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {
namespace {

/// Empty at the end of the input.
std::string read_piece() {
    std::array<char, 65536> buffer;  // NOLINT(*-member-init): filled by read.
    while (true) {
        // NOLINTNEXTLINE(*BlockInCriticalSection): the caller has released its lock.
        const ssize_t got = ::read(STDIN_FILENO, buffer.data(), buffer.size());
        if (got >= 0) return {buffer.data(), static_cast<std::size_t>(got)};
        if (errno == EIO && !is_in_foreground()) {
            std::this_thread::sleep_for(200ms);  // No event tells when `fg` brings a running job back.
        } else if (errno != EAGAIN && errno != EINTR) {
            return {};
        }
        becomes_ready(STDIN_FILENO, POLLIN, never);
    }
}

}  // namespace

struct StdinReader::Shared {
    std::mutex mutex;
    std::condition_variable changed;
    bool requested = false;
    bool closed = false;
    std::optional<std::string> piece;

    /// False once the reader is gone.
    bool await_request() {
        std::unique_lock lock{mutex};
        changed.wait(lock, [this] { return closed || (requested && !piece); });
        return !closed;
    }
};

StdinReader::StdinReader(EventLoop& loop, bool wanted, std::function<void(const Input&)> deliver)
    : deliver_{std::move(deliver)},
      shared_{std::make_shared<Shared>()},
      on_loop_{loop, [this] { collect(); }},
      state_{wanted ? State::untouched : State::ended} {
    if (!wanted) return;
    // A read that blocks cannot be recalled; the process's exit ends it.
    start_thread("read input", [shared = shared_, post = on_loop_.poster()] {
        read_on_request(*shared, post);
    }).detach();
    if (find_terminal())
        terminal_signals_.emplace(loop, std::vector{SIGWINCH, SIGTSTP, SIGCONT},
                                  [this](ReceivedSignal signal) { react(signal); });
}

StdinReader::~StdinReader() {
    const std::scoped_lock lock{shared_->mutex};
    shared_->closed = true;
    shared_->changed.notify_one();
}

void StdinReader::request() {
    if (state_ == State::ended) {
        deliver_({.end = true});
        return;
    }
    if (std::exchange(state_, State::reading) == State::untouched) claim_terminal();
    const std::scoped_lock lock{shared_->mutex};
    shared_->requested = true;
    shared_->changed.notify_one();
}

void StdinReader::read_on_request(Shared& shared, const Callback& post) {
    // With SIGTTIN blocked, a read in the background fails instead of suspending the job.
    while (shared.await_request()) {
        std::string piece = read_piece();
        const std::scoped_lock lock{shared.mutex};
        shared.piece = std::move(piece);
        shared.requested = false;
        post();
    }
}

void StdinReader::collect() {
    std::unique_lock lock{shared_->mutex};
    const std::optional<std::string> piece = std::exchange(shared_->piece, std::nullopt);
    shared_->changed.notify_one();
    lock.unlock();
    if (!piece) return;
    if (piece->empty()) state_ = State::ended;
    claim_terminal();
    deliver_({*piece, piece->empty()});
}

void StdinReader::claim_terminal() {
    if (terminal_signals_ && state_ != State::untouched && !raw_ && is_in_foreground()) raw_.emplace();
}

void StdinReader::announce_suspensions(EventLoop& loop, std::function<void(int)> announce) {
    announce_ = std::move(announce);
    if (!terminal_signals_ && has_controlling_terminal())
        suspend_signal_.emplace(loop, std::vector{SIGTSTP}, [this](ReceivedSignal signal) { suspend(signal); });
}

void StdinReader::suspend(ReceivedSignal signal) {
    raw_.reset();
    const bool is_announced = announce_ && signal.sender == 0;  // A scheduler suspends the other nodes by itself.
    if (is_announced) announce_(SIGTSTP);
    suspend_self();
    if (is_announced) announce_(SIGCONT);
}

void StdinReader::react(ReceivedSignal signal) {
    if (signal.number == SIGTSTP) suspend(signal);
    claim_terminal();
    if (state_ != State::untouched) deliver_({.resized = find_terminal()});
}

bool has_input() {
    struct stat input{};
    struct stat null{};
    return ::fstat(STDIN_FILENO, &input) == 0 &&
           (!S_ISCHR(input.st_mode) || ::stat("/dev/null", &null) != 0 || input.st_rdev != null.st_rdev);
}

}  // namespace dlaunch
