#include "agent/node/quiet_port.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "common/net/socket.hpp"
#include "common/os/random.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Below the range from which the kernel gives ports to outgoing connections.
constexpr std::uint32_t first_quiet_port = 15000;
constexpr std::uint32_t quiet_ports = 5000;

/// An abstract socket is a lock on a name that needs no file and dies with its holder.
UniqueFd claim_port(std::uint16_t port) {
    UniqueFd claim{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    sockaddr_un name{.sun_family = AF_UNIX};
    std::ranges::copy(fmt::format("dlaunch-port-{}", port), &name.sun_path[1]);
    if (::bind(claim.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) claim.reset();
    return claim;
}

}  // namespace

std::optional<QuietPort> claim_quiet_port() {
    for (int tries = 0; tries < 200; ++tries) {
        const auto port = static_cast<std::uint16_t>(first_quiet_port + random_below(quiet_ports));
        if (UniqueFd claim = claim_port(port); claim && listen_on({Address{}, port}))
            return QuietPort{port, std::move(claim)};
    }
    return std::nullopt;
}

}  // namespace dlaunch
