#pragma once

#include "common/os/event_loop.hpp"

namespace boost::asio {
template <typename T, typename Executor>
class awaitable;
class any_io_executor;
}  // namespace boost::asio

namespace dlaunch {

/// What a coroutine returns. Source files that define or call one include common/os/await.hpp.
template <class Result = void>
using Async = boost::asio::awaitable<Result, boost::asio::any_io_executor>;

/// Owns a coroutine that runs on a loop, and cancels it on going away.
///
/// A cancelled coroutine throws from the wait that it is in, in a later turn of the loop. None of its code runs again
/// except the destructors of its locals, so it may use its owner's members freely. Callbacks and coroutines that its
/// locals own live until then, and must keep to its locals.
class Coroutine {
public:
    explicit Coroutine(EventLoop& loop) : loop_{loop} {}
    ~Coroutine() { cancel(); }
    Coroutine(const Coroutine&) = delete;
    Coroutine& operator=(const Coroutine&) = delete;

    /// Cancels the one before. The body begins in a later turn, and an exception that leaves it leaves the loop too.
    void start(Async<> body);
    /// The coroutine itself may call it, and then runs on until its next wait.
    void cancel();
    [[nodiscard]] bool running() const;

private:
    struct State;
    EventLoop& loop_;
    std::shared_ptr<State> state_;
};

}  // namespace dlaunch
