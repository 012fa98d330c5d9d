#pragma once

#include <optional>
#include <vector>

#include "common/net/key.hpp"
#include "common/net/link.hpp"
#include "common/net/socket.hpp"
#include "common/os/coroutine.hpp"
#include "common/protocol/greeting.hpp"

namespace dlaunch {

/// Gives a socket that leads to a server through an ssh session. On failure it is empty, and errno says why.
using OpenTunnel = std::function<UniqueFd()>;

struct DialPlan {
    std::vector<SocketAddress> targets;
    Hello hello;
    std::optional<Key> key;
    std::optional<Address> source;
    Duration timeout = 5s;
    /// Optional. The way to the server if no target has welcomed us after `tunnel_delay`, or all have failed.
    OpenTunnel tunnel;
    Duration tunnel_delay{};
};

struct DialError {
    /// Nothing for the tunnel.
    std::optional<SocketAddress> target;
    std::string text;
    /// Somebody answered and said no, so asking again will not help.
    bool refused = false;
    /// The connection was made, and closed without a greeting.
    bool hung_up = false;

    [[nodiscard]] bool nobody_listens() const;
};

struct Dialed {
    /// Null if no target welcomed us; then `errors` has one entry for each.
    std::unique_ptr<Link> link;
    Welcome welcome;
    Route route;
    std::vector<DialError> errors;
};

/// Opens a link to the first target that welcomes it. Targets are tried in order, overlapping when one is slow.
/// The link comes paused, and starting it resumes it.
Async<Dialed> dial(EventLoop& loop, DialPlan plan);

/// "10.0.0.1:29500: Connection refused; ...", a few at most.
[[nodiscard]] std::string describe(const std::vector<DialError>& errors);

}  // namespace dlaunch
