#include "common/net/user_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>

namespace dlaunch {
namespace {

/// `call` is bind or connect.
bool use_abstract_name(int socket, std::string_view name, int (*call)(int, const sockaddr*, socklen_t)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    name = name.substr(0, sizeof address.sun_path - 1);
    std::ranges::copy(name, &address.sun_path[1]);
    const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
    return call(socket, reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

}  // namespace

UniqueFd make_unix_socket() { return UniqueFd{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)}; }

bool listen_abstract(int socket, std::string_view name, int backlog) {
    return use_abstract_name(socket, name, ::bind) && ::listen(socket, backlog) == 0;
}

UniqueFd listen_abstract(std::string_view name, int backlog) {
    UniqueFd socket = make_unix_socket();
    if (socket && !listen_abstract(socket.get(), name, backlog)) socket.reset();
    return socket;
}

UniqueFd connect_abstract(std::string_view name) {
    UniqueFd socket = make_unix_socket();
    if (socket && !use_abstract_name(socket.get(), name, ::connect)) socket.reset();
    return socket;
}

std::set<std::string> list_abstract(const std::string& prefix) {
    const std::string table = read_file("/proc/net/unix", 256U << 20U).value_or("");
    const std::string mark = " @" + prefix;
    std::set<std::string> names;
    for (std::size_t at = table.find(mark); at != std::string::npos; at = table.find(mark, at + 1))
        names.insert(table.substr(at + 2, table.find_first_of(" \n", at + 2) - at - 2));
    return names;
}

std::optional<int> pid_of_own_peer(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != ::geteuid())
        return std::nullopt;
    return peer.pid;
}

}  // namespace dlaunch
