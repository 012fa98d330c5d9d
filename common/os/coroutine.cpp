#include "common/os/coroutine.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "common/os/await.hpp"

namespace dlaunch {

namespace {

/// Boost 1.81's co_spawn throws out of the loop if its coroutine cancels itself without ever having waited.
Async<> after_one_wait(boost::asio::io_context& context, Async<> body) {
    co_await boost::asio::post(context, boost::asio::use_awaitable);
    co_await std::move(body);
}

}  // namespace

struct Coroutine::State {
    explicit State(Async<> its_body) : body{std::move(its_body)} {}

    /// Until it begins.
    Async<> body;
    boost::asio::cancellation_signal cancellation;
    bool running = true;
};

void Coroutine::start(Async<> body) {
    cancel();
    state_ = std::make_shared<State>(std::move(body));
    boost::asio::post(loop_.context(), [&context = loop_.context(), state = state_] {
        if (!state->running) return;
        const auto ended = [state](const std::exception_ptr& thrown) {
            if (std::exchange(state->running, false) && thrown) std::rethrow_exception(thrown);
        };
        boost::asio::co_spawn(context, after_one_wait(context, std::move(state->body)),
                              boost::asio::bind_cancellation_slot(state->cancellation.slot(), ended));
    });
}

void Coroutine::cancel() {
    if (state_ && std::exchange(state_->running, false))
        state_->cancellation.emit(boost::asio::cancellation_type::terminal);
}

bool Coroutine::running() const { return state_ && state_->running; }

}  // namespace dlaunch
