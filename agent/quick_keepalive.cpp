#include "agent/quick_keepalive.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>

namespace dlaunch {
namespace {

constexpr std::array keepalive_options{TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT};
constexpr int keepalive_probes = 3;
/// Linux's limit.
constexpr std::int64_t most_keepalive_seconds = 32767;

/// Returns the values that it has replaced.
std::array<int, 3> exchange_keepalive(int socket, const std::array<int, 3>& values) {
    std::array<int, 3> before{};
    for (std::size_t index = 0; index < values.size(); ++index) {
        socklen_t size = sizeof(int);
        ::getsockopt(socket, IPPROTO_TCP, keepalive_options.at(index), &before.at(index), &size);
        ::setsockopt(socket, IPPROTO_TCP, keepalive_options.at(index), &values.at(index), sizeof(int));
    }
    return before;
}

}  // namespace

// Not TCP_USER_TIMEOUT, which also ends a connection whose peer lives and has stopped reading.
QuickKeepalive::QuickKeepalive(int socket, Duration timeout) : socket_{socket} {
    const auto seconds =
        static_cast<int>(std::clamp<std::int64_t>(timeout / (keepalive_probes + 1) / 1s, 1, most_keepalive_seconds));
    before_ = exchange_keepalive(socket, {seconds, seconds, keepalive_probes});
}

QuickKeepalive::~QuickKeepalive() { exchange_keepalive(socket_, before_); }

}  // namespace dlaunch
