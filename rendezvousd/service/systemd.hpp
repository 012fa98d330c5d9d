#pragma once

#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

/// The listening socket that systemd has passed in, if any. Throws a Failure if it is not a single TCP one.
[[nodiscard]] UniqueFd activated_socket();

/// Tells systemd how the service is, and feeds its watchdog from the loop. Outside systemd it does nothing.
class Supervisor {
public:
    explicit Supervisor(EventLoop& loop);

    static void ready(const std::string& status);
    static void status(const std::string& status);
    static void reloading();
    static void stopping();

private:
    void feed_watchdog(Duration interval);

    Timer watchdog_;
};

}  // namespace dlaunch
