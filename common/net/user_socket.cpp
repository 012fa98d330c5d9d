#include "common/net/user_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>

namespace dlaunch {
namespace {

/// `call` is bind or connect.
UniqueFd open_abstract(std::string_view name, int (*call)(int, const sockaddr*, socklen_t)) {
    UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    sockaddr_un address{.sun_family = AF_UNIX};
    name = name.substr(0, sizeof address.sun_path - 1);
    std::ranges::copy(name, &address.sun_path[1]);
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
    if (socket && call(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) socket.reset();
    return socket;
}

}  // namespace

UniqueFd listen_abstract(std::string_view name, int backlog) {
    UniqueFd socket = open_abstract(name, ::bind);
    if (socket && ::listen(socket.get(), backlog) != 0) socket.reset();
    return socket;
}

UniqueFd connect_abstract(std::string_view name) { return open_abstract(name, ::connect); }

std::optional<int> pid_of_own_peer(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != ::geteuid())
        return std::nullopt;
    return peer.pid;
}

}  // namespace dlaunch
