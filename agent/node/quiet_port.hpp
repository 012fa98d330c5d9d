#pragma once

#include <cstdint>
#include <optional>

#include "common/os/descriptor.hpp"

namespace dlaunch {

/// A port that is left for a program to listen on. It is free on every address, the kernel gives it to no outgoing
/// connection, and other jobs of dlaunch keep off it for as long as this exists.
struct QuietPort {
    std::uint16_t number = 0;
    UniqueFd claim;
};

[[nodiscard]] std::optional<QuietPort> claim_quiet_port();

}  // namespace dlaunch
