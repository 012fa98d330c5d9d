#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/net/address.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// The two ends of a connection. Both read as loopback for a socket pair.
struct Route {
    SocketAddress local{Address::loopback()};
    SocketAddress peer{Address::loopback()};
    /// It runs through an ssh session. The peer's address is then its own word, and the local one means nothing.
    bool tunnelled = false;

    [[nodiscard]] bool within_host() const {
        return !tunnelled && (peer.address.is_loopback() || peer.address == local.address);
    }
};

// Sockets made here are non-blocking and close on exec. On failure they are empty and errno says why.

/// For a connection to that address, from `source` if there is one.
[[nodiscard]] UniqueFd open_socket(const Address& target, const std::optional<Address>& source = {});
/// "::" listens on IPv4 too, and on IPv4 alone where the host has no IPv6.
[[nodiscard]] UniqueFd listen_on(const SocketAddress& address);

/// For code without an event loop. The socket becomes writable when the attempt has ended; then ask `connect_error`.
[[nodiscard]] UniqueFd begin_connect(const SocketAddress& target, const std::optional<Address>& source = {});
[[nodiscard]] int connect_error(int socket);

[[nodiscard]] SocketAddress local_address(int socket);
[[nodiscard]] Route route_of(int socket);

/// Makes close() send a reset, which leaves no TIME_WAIT and does not read as a deliberate goodbye.
void reset_on_close(int socket);
/// Has the kernel hold a new connection back until its first bytes are there, or for a second.
void accept_once_spoken(const UniqueFd& listener);

}  // namespace dlaunch
