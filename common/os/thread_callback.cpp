#include "common/os/thread_callback.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <mutex>
#include <utility>

namespace dlaunch {

struct ThreadCallback::State {
    /// Touched only on the loop.
    Callback callback;

    std::mutex mutex;
    /// Null once the owner has gone.
    boost::asio::io_context* context = nullptr;
    bool queued = false;

    void run() {
        {
            const std::scoped_lock lock{mutex};
            queued = false;
        }
        if (callback) Callback{callback}();  // A copy, since it may destroy its owner.
    }
};

ThreadCallback::ThreadCallback(EventLoop& loop, Callback callback) : state_{std::make_shared<State>()} {
    state_->callback = std::move(callback);
    state_->context = &loop.context();
}

ThreadCallback::~ThreadCallback() {
    state_->callback = nullptr;
    const std::scoped_lock lock{state_->mutex};
    state_->context = nullptr;
}

Callback ThreadCallback::poster() const {
    return [state = state_] {
        const std::scoped_lock lock{state->mutex};
        if (state->context != nullptr && !std::exchange(state->queued, true))
            boost::asio::post(*state->context, [state] { state->run(); });
    };
}

}  // namespace dlaunch
