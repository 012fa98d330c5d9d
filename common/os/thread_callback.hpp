#pragma once

#include "common/os/event_loop.hpp"

namespace dlaunch {

/// A callback that other threads can have run on the loop, for as long as this object exists.
class ThreadCallback {
public:
    ThreadCallback(EventLoop& loop, Callback callback);
    ~ThreadCallback();
    ThreadCallback(const ThreadCallback&) = delete;
    ThreadCallback& operator=(const ThreadCallback&) = delete;

    /// The result posts the callback to the loop, unless it is queued there already. It may be called from any thread,
    /// also after this object and the loop are gone.
    [[nodiscard]] Callback poster() const;

private:
    struct State;
    std::shared_ptr<State> state_;
};

}  // namespace dlaunch
