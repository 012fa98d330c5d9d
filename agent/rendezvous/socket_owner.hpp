#pragma once

#include <sys/types.h>

#include <optional>

#include "common/net/socket.hpp"

namespace dlaunch {

/// Asks the kernel, through sock_diag, whose the far end of a TCP connection within this host is.
class SocketOwners {
public:
    /// Checks itself on a listening socket of this process.
    explicit SocketOwners(const SocketAddress& own_listener);

    /// False on kernels and in sandboxes without sock_diag.
    [[nodiscard]] bool available() const { return static_cast<bool>(netlink_); }

    /// Empty if the far end is not on this host, or has been closed.
    [[nodiscard]] std::optional<uid_t> owner_of_peer(const Route& route) const;

private:
    [[nodiscard]] std::optional<uid_t> owner(const SocketAddress& local, const SocketAddress& remote) const;

    UniqueFd netlink_;
};

}  // namespace dlaunch
