// What coroutines wait for. Heavy: for source files only.
//
// GCC 12 destroys a lambda or an aggregate twice if it is a temporary in a co_await expression. Name it first.

#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/steady_timer.hpp>
#include <optional>
#include <vector>

#include "common/os/blocking_call.hpp"
#include "common/os/coroutine.hpp"

namespace dlaunch {

/// Throws if the coroutine has been cancelled. Await it after any of Asio's own operations, since one that was already
/// complete returns as usual. The waits below do so themselves.
Async<> stop_if_cancelled();

/// Lets callbacks and other coroutines wake the one coroutine that waits here.
class Notification {
public:
    explicit Notification(EventLoop& loop);

    /// It is remembered until a wait has seen it.
    void notify();
    /// Returns false if the deadline came first.
    Async<bool> wait(TimePoint deadline = never);

private:
    boost::asio::steady_timer timer_;
    bool notified_ = false;
};

Async<> sleep_until(EventLoop& loop, TimePoint end);

/// Runs the coroutines side by side, and returns when all have ended. They may use the caller's locals, but not the
/// members of its owner.
Async<> run_all(EventLoop& loop, std::vector<Async<>> bodies);

/// Awaits a BlockingCall, whose work must own all that it touches.
template <class Result>
Async<Result> run_blocking(EventLoop& loop, std::function<Result()> work) {
    Notification done{loop};
    Result result{};
    BlockingCall call{loop};
    call.start(std::move(work), [&](Result value) {
        result = std::move(value);
        done.notify();
    });
    co_await done.wait();
    co_return result;
}

}  // namespace dlaunch
