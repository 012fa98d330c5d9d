#include "common/os/event_loop.hpp"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <utility>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/suspension_watch.hpp"

namespace dlaunch {

namespace asio = boost::asio;
using boost::system::error_code;

// Asio calls a handler that is already queued even if its object has gone since. So handlers share the object's state,
// and find no callback in it then.

struct Timer::State {
    explicit State(asio::io_context& context) : timer{context.get_executor()} {}

    asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, asio::io_context::executor_type> timer;
    Callback callback;
    TimePoint due;
    /// Grows with each setting, and so tells a handler that it is out of date.
    std::uint64_t setting = 0;
};

struct Timer::Countdown {
    TimePoint end;
    Duration length;
    Callback callback;
    SuspensionWatch watch;
};

struct Watch::State {
    using Descriptor = asio::posix::basic_stream_descriptor<asio::io_context::executor_type>;

    explicit State(asio::io_context& context) : descriptor{context.get_executor()} {}

    template <Callback State::* Slot>
    static void await(const std::shared_ptr<State>& state, Descriptor::wait_type event, Callback callback) {
        if (std::exchange((*state).*Slot, std::move(callback))) return;  // A wait is under way.
        // An error counts as ready. It is what a regular file gives, and any other shows in the read or the write.
        state->descriptor.async_wait(event, [state](error_code) {
            if (const Callback ready = std::exchange((*state).*Slot, nullptr)) ready();
        });
    }

    Descriptor descriptor;
    Callback readable;
    Callback writable;
};

EventLoop::EventLoop() {
    try {
        // Other threads only post, so descriptors need no locks.
        context_ = std::make_unique<asio::io_context>(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO);
        // Asio opens its own descriptors for the first timer, and there may be none to spare by then.
        const asio::steady_timer first{*context_};
    } catch (const boost::system::system_error& error) {
        errno = error.code().value();
        throw_errno("make an event loop on {}", this_host());
    }
}

EventLoop::~EventLoop() = default;

void EventLoop::run() {
    auto until_stopped = asio::make_work_guard(*context_);
    context_->run();
    until_stopped.reset();  // Before the restart, since a context that is left without work stops again.
    context_->restart();
}

void EventLoop::stop() { context_->stop(); }

void EventLoop::drain() {
    while (context_->poll() > 0) context_->restart();
    context_->restart();
}

Timer::Timer(EventLoop& loop) : loop_{loop} {}

// NOLINTNEXTLINE(bugprone-exception-escape): Asio's cancel is declared to throw, but has no error to report.
Timer::~Timer() { cancel(); }

void Timer::at(TimePoint when, Callback callback) {
    // Most events leave a decider's deadline where it was.
    if (pending() && state_->due == when) {
        state_->callback = std::move(callback);
        return;
    }
    cancel();
    if (when == never) return;
    if (!state_) state_ = std::make_shared<State>(loop_.context());
    state_->callback = std::move(callback);
    state_->due = when;
    auto fire = [state = state_, setting = state_->setting](error_code = {}) {
        if (state->setting == setting) std::exchange(state->callback, nullptr)();
    };
    if (when == TimePoint{}) {
        asio::post(loop_.context(), std::move(fire));
    } else {
        state_->timer.expires_at(when);
        state_->timer.async_wait(std::move(fire));
    }
}

void Timer::after(Duration delay, Callback callback) {
    // A short delay is watched like a longer one, or a busy machine would keep postponing it.
    count_down({Clock::now() + delay, std::max<Duration>(delay, 6s), std::move(callback), {}});
}

void Timer::count_down(Countdown countdown) {
    const TimePoint alarm = countdown.watch.alarm_for(countdown.end, countdown.length, Clock::now());
    at(alarm, [this, left = std::move(countdown)]() mutable {
        const TimePoint now = Clock::now();
        left.end += left.watch.woke(now);
        if (now < left.end) {
            count_down(std::move(left));
        } else {
            left.callback();
        }
    });
}

void Timer::cancel() {
    if (!pending()) return;
    ++state_->setting;
    state_->timer.cancel();
    state_->callback = nullptr;
}

bool Timer::pending() const { return state_ && state_->callback; }

Watch::Watch(EventLoop& loop, int fd) : state_{std::make_shared<State>(loop.context())} {
    // If the kernel will watch no more descriptors, each wait ends at once, and so the owner polls.
    error_code refused;
    refused = state_->descriptor.assign(fd, refused);
    if (refused || state_->descriptor.native_non_blocking(true, refused)) set_nonblocking(fd);
}

Watch::~Watch() {
    state_->readable = nullptr;
    state_->writable = nullptr;
    state_->descriptor.release();
}

void Watch::when_readable(Callback callback) {
    State::await<&State::readable>(state_, State::Descriptor::wait_read, std::move(callback));
}

void Watch::when_writable(Callback callback) {
    State::await<&State::writable>(state_, State::Descriptor::wait_write, std::move(callback));
}

}  // namespace dlaunch
