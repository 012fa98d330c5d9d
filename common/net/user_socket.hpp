#pragma once

// Abstract Unix sockets between the processes of one user. They need no file, and go with their holder.

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "common/os/descriptor.hpp"

namespace dlaunch {

/// Neither blocks. On failure errno says why.
[[nodiscard]] UniqueFd listen_abstract(std::string_view name, int backlog);
[[nodiscard]] UniqueFd connect_abstract(std::string_view name);

/// The same in two steps, for a socket that must exist before its name is known.
[[nodiscard]] UniqueFd make_unix_socket();
[[nodiscard]] bool listen_abstract(int socket, std::string_view name, int backlog);

/// The names in use that begin so, whoever has them.
[[nodiscard]] std::set<std::string> list_abstract(const std::string& prefix);

/// Empty if the other end belongs to another user: anybody can connect to such a socket, or take such a name.
[[nodiscard]] std::optional<int> pid_of_own_peer(int socket);

}  // namespace dlaunch
