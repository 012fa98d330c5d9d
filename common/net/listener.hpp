#pragma once

#include "common/os/coroutine.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// Accepts connections, of TCP or of a Unix socket. Out of descriptors, it leaves them in the kernel's backlog for a
/// while.
class Listener {
public:
    struct Handlers {
        std::function<void(UniqueFd)> accepted;
        /// Optional. Gets the errno, once each time that descriptors or memory run out.
        std::function<void(int)> exhausted;
    };

    Listener(EventLoop& loop, UniqueFd listening, Handlers handlers);
    ~Listener();
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;

private:
    struct Acceptor;

    Async<> accept_all();
    /// Returns the errno that ended the batch, or 0 if more may be waiting.
    int accept_batch();

    EventLoop& loop_;
    Handlers handlers_;
    std::unique_ptr<Acceptor> acceptor_;
    Coroutine accepting_;
};

}  // namespace dlaunch
