#pragma once

// Which processes hold which TCP connections, from /proc.

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace dlaunch {

/// The near end, as ADDRESS:PORT, of each established connection to a port, by its socket's inode.
using Connections = std::map<std::string, std::string, std::less<>>;
[[nodiscard]] Connections connections_to(std::uint16_t port);
/// Likewise the far end of each connection whose first packet has gone unanswered several times.
[[nodiscard]] Connections unanswered_connections();
/// The same of those that were established, and whose data has gone unanswered several times in a row.
[[nodiscard]] Connections retransmitting_connections();
/// The address of each socket that listens on the port, whoever owns it. None where the kernel has no sock_diag.
[[nodiscard]] Connections listeners_on(std::uint16_t port);

[[nodiscard]] bool hold_all(const std::vector<pid_t>& processes, Connections connections);
[[nodiscard]] std::vector<std::string> connections_of(const std::vector<pid_t>& processes,
                                                      const Connections& connections);

}  // namespace dlaunch
