#pragma once

#include <cstdint>
#include <string>

namespace dlaunch {

/// From the kernel's generator, so fit for keys.
[[nodiscard]] std::string random_hex(std::size_t bytes);
[[nodiscard]] std::uint32_t random_below(std::uint32_t bound);

}  // namespace dlaunch
