#pragma once

#include <array>

#include "common/time.hpp"

namespace dlaunch {

/// While it lives, an idle TCP socket fails about `timeout` after its peer's host has died. The kernel of a host that
/// lives answers even for a suspended process.
class QuickKeepalive {
public:
    QuickKeepalive(int socket, Duration timeout);
    ~QuickKeepalive();
    QuickKeepalive(const QuickKeepalive&) = delete;
    QuickKeepalive& operator=(const QuickKeepalive&) = delete;

private:
    int socket_;
    /// Seconds before the first probe, seconds between probes, and their number.
    std::array<int, 3> before_{};
};

}  // namespace dlaunch
