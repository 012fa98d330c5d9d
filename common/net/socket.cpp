#include "common/net/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <climits>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

void set_option(const UniqueFd& socket, int level, int name, int value) {
    ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

/// Accepted sockets inherit these options from their listener.
UniqueFd tcp_socket(const Address& address) {
    UniqueFd socket{::socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    if (!socket) return socket;
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    // Frees the descriptors of vanished hosts, and keeps idle links alive in firewalls.
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 240);
    return socket;
}

template <class Call>
bool call_with(Call call, const UniqueFd& socket, const SocketAddress& address) {
    sockaddr_storage raw{};
    const socklen_t length = address.store_in(raw);
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&raw), length) == 0;
}

template <class Call>
SocketAddress ask_address(Call call, int socket) {
    sockaddr_storage raw{};
    socklen_t length = sizeof raw;
    auto* generic = reinterpret_cast<sockaddr*>(&raw);
    // A peer that has already gone must not pass for this host.
    if (call(socket, generic, &length) != 0) return {};
    return SocketAddress::from(generic).value_or(SocketAddress{Address::loopback()});
}

}  // namespace

UniqueFd listen_on(const SocketAddress& address) {
    SocketAddress usable = address;
    UniqueFd socket = tcp_socket(usable.address);
    if (!socket && errno == EAFNOSUPPORT && address.address.is_wildcard()) {
        usable.address = Address::any_v4();
        socket = tcp_socket(usable.address);
    }
    if (!socket) return {};
    if (!usable.address.is_v4()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    // With port 0 this option would let the kernel hand one port to two jobs.
    if (usable.port != 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    // The kernel cuts the backlog down to net.core.somaxconn.
    if (!call_with(::bind, socket, usable) || ::listen(socket.get(), INT_MAX) != 0) return {};
    // Accepted sockets need it all the same, or their TIME_WAIT would block the next listener.
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    return socket;
}

UniqueFd open_socket(const Address& target, const std::optional<Address>& source) {
    UniqueFd socket = tcp_socket(target);
    if (socket && source && !call_with(::bind, socket, {*source, 0})) return {};
    return socket;
}

UniqueFd begin_connect(const SocketAddress& target, const std::optional<Address>& source) {
    UniqueFd socket = open_socket(target.address, source);
    if (!socket) return {};
    if (!call_with(::connect, socket, target) && errno != EINPROGRESS) return {};
    return socket;
}

int connect_error(int socket) {
    int error = 0;
    socklen_t length = sizeof error;
    return ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

SocketAddress local_address(int socket) { return ask_address(::getsockname, socket); }

Route route_of(int socket) { return {local_address(socket), ask_address(::getpeername, socket)}; }

void reset_on_close(int socket) {
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void accept_once_spoken(const UniqueFd& listener) { set_option(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1); }

}  // namespace dlaunch
