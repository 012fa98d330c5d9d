#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/net/address.hpp"
#include "common/os/environment.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// The port on which ranks with these variables serve RAS. Nothing if they turn it off.
[[nodiscard]] std::optional<std::uint16_t> ras_port(const Environment& environment);

/// Where to reach the RAS of these processes. Nothing unless they hold every socket that listens on the port: NCCL
/// shares it between jobs, and the kernel then picks any of them for a connection.
[[nodiscard]] std::optional<SocketAddress> find_ras(std::uint16_t port, const std::vector<pid_t>& processes);

struct RasAnswer {
    enum class Form { none, json, text };
    /// What the server speaks. None if no server was reached.
    Form form = Form::none;
    /// Empty if it did not come in time, or was not asked for.
    std::string report;
};

/// Blocks. A server that has no JSON is asked only if `may_crash` is true: before NCCL 2.27, a report that is made
/// while a communicator is being set up can crash a rank, and no server tells its version before it makes one.
[[nodiscard]] RasAnswer ask_ras(std::uint16_t port, const std::vector<pid_t>& processes, bool may_crash,
                                TimePoint deadline);

}  // namespace dlaunch
