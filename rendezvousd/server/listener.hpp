#pragma once

#include "common/net/address.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"
#include "common/warn.hpp"

namespace dlaunch {

/// Accepts connections. Out of descriptors, it leaves them in the kernel's backlog for a while.
class Listener {
public:
    Listener(EventLoop& loop, UniqueFd socket, Warn warn, std::function<void(UniqueFd)> accepted);

    [[nodiscard]] SocketAddress address() const;

private:
    void listen();
    void accept_waiting();

    UniqueFd socket_;
    Watch watch_;
    Timer pause_;
    Warn warn_;
    std::function<void(UniqueFd)> accepted_;
    bool starved_ = false;
};

}  // namespace dlaunch
