#pragma once

#include <functional>
#include <memory>

#include "common/time.hpp"

namespace boost::asio {
class io_context;
}

namespace dlaunch {

using Callback = std::function<void()>;

/// Asio's io_context, with timers and watches that have owners, and without Asio's heavy headers.
///
/// A loop belongs to one thread, and must outlive its timers and watches. Those may be destroyed at
/// any moment, even inside their own callback; nothing of theirs runs afterwards.
class EventLoop {
public:
    EventLoop();
    ~EventLoop();
    EventLoop(const EventLoop&) = delete;
    EventLoop& operator=(const EventLoop&) = delete;

    /// Returns after `stop`.
    void run();
    void stop();
    /// Lets cancelled coroutines unwind, which they must before a loop is destroyed. It waits for nothing.
    void drain();

    [[nodiscard]] boost::asio::io_context& context() { return *context_; }

private:
    std::unique_ptr<boost::asio::io_context> context_;
};

/// Holds at most one pending call; setting another replaces it.
class Timer {
public:
    explicit Timer(EventLoop& loop);
    ~Timer();
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;

    void at(TimePoint when, Callback callback);
    /// Time in which this process is suspended does not count.
    void after(Duration delay, Callback callback);
    /// Once the current callback has returned.
    void soon(Callback callback) { at({}, std::move(callback)); }
    void cancel();
    [[nodiscard]] bool pending() const;

private:
    struct State;
    struct Countdown;

    void count_down(Countdown countdown);

    EventLoop& loop_;
    std::shared_ptr<State> state_;
};

/// Calls back once per request when a descriptor is ready. Makes the descriptor non-blocking, does not
/// own it, and must be destroyed before it is closed.
class Watch {
public:
    Watch(EventLoop& loop, int fd);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

    void when_readable(Callback callback);
    void when_writable(Callback callback);

private:
    struct State;
    std::shared_ptr<State> state_;
};

/// Lets a method find out that a callback has destroyed its object.
class Lifetime {
public:
    using Witness = std::weak_ptr<const char>;
    [[nodiscard]] Witness witness() const { return token_; }

private:
    std::shared_ptr<const char> token_ = std::make_shared<const char>();
};

}  // namespace dlaunch
