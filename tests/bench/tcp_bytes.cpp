// Only the kernel's header has these counters, and it conflicts with the C library's, which Asio includes.

#include "tests/bench/tcp_bytes.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "common/failure.hpp"

std::uint64_t tcp_bytes_carried(int socket) {
    tcp_info info{};
    socklen_t length = sizeof info;
    if (::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) dlaunch::throw_errno("count a link's bytes");
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}
