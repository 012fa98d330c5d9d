#include "common/os/await.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <list>

namespace dlaunch {

namespace {

Async<> run_and_count(Async<> body, std::size_t& unfinished, Notification& all_ended) {
    co_await std::move(body);
    co_await stop_if_cancelled();
    if (--unfinished == 0) all_ended.notify();
}

}  // namespace

// Asio checks for cancellation at every co_await.
Async<> stop_if_cancelled() { co_return; }

Notification::Notification(EventLoop& loop) : timer_{loop.context()} {}

void Notification::notify() {
    notified_ = true;
    timer_.cancel();
}

Async<bool> Notification::wait(TimePoint deadline) {
    if (!notified_) {
        timer_.expires_at(deadline);
        boost::system::error_code woken;
        co_await timer_.async_wait(boost::asio::redirect_error(boost::asio::use_awaitable, woken));
        co_await stop_if_cancelled();
    }
    co_return std::exchange(notified_, false);
}

Async<> sleep_until(EventLoop& loop, TimePoint end) {
    Notification nothing{loop};
    co_await nothing.wait(end);
}

Async<> run_all(EventLoop& loop, std::vector<Async<>> bodies) {
    std::size_t unfinished = bodies.size();
    if (unfinished == 1) co_await std::move(bodies.front());
    if (unfinished <= 1) co_return;
    Notification all_ended{loop};
    std::list<Coroutine> coroutines;
    for (Async<>& body : bodies)
        coroutines.emplace_back(loop).start(run_and_count(std::move(body), unfinished, all_ended));
    co_await all_ended.wait();
}

}  // namespace dlaunch
