#pragma once

#include <cstdint>

/// The bytes that a TCP connection has carried, in both directions.
[[nodiscard]] std::uint64_t tcp_bytes_carried(int socket);
