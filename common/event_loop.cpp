#include "common/event_loop.hpp"

#include <utility>  // Boost 1.74's Asio forgets it.

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace dlaunch {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;

struct EventLoop::State {
    asio::io_context context{1};
};

EventLoop::EventLoop() : state_{std::make_unique<State>()} {}
EventLoop::~EventLoop() = default;

void EventLoop::run() {
    const auto keep_running = asio::make_work_guard(state_->context);
    state_->context.run();
    state_->context.restart();
}

void EventLoop::stop() { state_->context.stop(); }

struct Timer::State {
    explicit State(const Executor& executor) : timer{executor} {}

    /// Asio cannot recall a completion that it has queued, so each one names the setting that it belongs to.
    void fire(std::uint64_t for_setting) {
        if (for_setting == setting) std::exchange(callback, nullptr)();
    }

    asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer;
    Callback callback;
    std::uint64_t setting = 0;
};

Timer::~Timer() { cancel(); }  // NOLINT(bugprone-exception-escape): cancelling a timer cannot fail.

void Timer::replace(Callback callback) {
    if (!state_) state_ = std::make_shared<State>(loop_.state_->context.get_executor());
    cancel();
    state_->callback = std::move(callback);
}

void Timer::at(TimePoint when, Callback callback) {
    if (when == never) {
        cancel();
        return;
    }
    replace(std::move(callback));
    state_->timer.expires_at(when);
    state_->timer.async_wait([state = state_, setting = state_->setting](auto /*error*/) { state->fire(setting); });
}

void Timer::soon(Callback callback) {
    replace(std::move(callback));
    asio::post(loop_.state_->context, [state = state_, setting = state_->setting] { state->fire(setting); });
}

void Timer::cancel() {
    if (!state_) return;
    ++state_->setting;
    state_->callback = nullptr;
    state_->timer.cancel();
}

bool Timer::pending() const { return state_ && state_->callback; }

struct Watch::State : std::enable_shared_from_this<State> {
    using Descriptor = asio::posix::basic_stream_descriptor<Executor>;

    State(const Executor& executor, int fd) : descriptor{executor, fd} {}

    void wait(Descriptor::wait_type event, Callback& slot, Callback callback) {
        if (std::exchange(slot, std::move(callback))) return;  // The wait under way serves the new callback.
        descriptor.async_wait(event, [keep = shared_from_this(), &slot](auto /*error*/) {
            if (slot) std::exchange(slot, nullptr)();
        });
    }

    Descriptor descriptor;
    Callback readable;
    Callback writable;
};

Watch::Watch(EventLoop& loop, int fd) : state_{std::make_shared<State>(loop.state_->context.get_executor(), fd)} {}

Watch::~Watch() {
    state_->readable = nullptr;
    state_->writable = nullptr;
    state_->descriptor.release();
}

void Watch::when_readable(Callback callback) {
    state_->wait(State::Descriptor::wait_read, state_->readable, std::move(callback));
}

void Watch::when_writable(Callback callback) {
    state_->wait(State::Descriptor::wait_write, state_->writable, std::move(callback));
}

}  // namespace dlaunch
