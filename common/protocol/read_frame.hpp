#pragma once

#include <algorithm>
#include <string>

#include "common/os/descriptor.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {

/// Reads one frame, with its header, and no more. It is cut short if the input ends first, or its body is over the
/// limit.
[[nodiscard]] inline std::string read_frame(int descriptor, std::size_t limit) {
    const std::string header = read_all(descriptor, frame_header_bytes).value_or("");
    return header + read_all(descriptor, std::min(frame_length(header).value_or(0), limit)).value_or("");
}

}  // namespace dlaunch
