#pragma once

#include <poll.h>

#include <cerrno>

#include "common/time.hpp"

namespace dlaunch {

/// Blocks, for code without an event loop. `events` are poll's. A hang-up or an error always counts as ready.
inline bool becomes_ready(int fd, short events, TimePoint deadline) {
    pollfd wanted{fd, events, 0};
    int result = 0;
    while ((result = ::poll(&wanted, 1, poll_timeout(deadline))) < 0 && errno == EINTR) {
    }
    return result > 0;
}

}  // namespace dlaunch
