#pragma once

#include <string>
#include <vector>

#include "common/net/address.hpp"
#include "common/os/coroutine.hpp"

namespace dlaunch {

struct Resolution {
    std::vector<Address> addresses;
    /// Why there are none.
    std::string error;
};

/// Blocks for as long as the resolver likes, unless the host is numeric.
[[nodiscard]] Resolution resolve(const std::string& host);
/// Blocks, but for no longer than the timeout.
[[nodiscard]] Resolution resolve_within(const std::string& host, Duration timeout);

/// Resolves on a thread of its own. Asio's asynchronous resolver has one thread for all names and waits for it at exit,
/// so a dead name server would hold up both.
Async<Resolution> look_up(EventLoop& loop, std::string host);
/// The addresses of all the hosts. Once there are some, a name that takes long is left out.
Async<Resolution> look_up_all(EventLoop& loop, std::vector<std::string> hosts);

}  // namespace dlaunch
