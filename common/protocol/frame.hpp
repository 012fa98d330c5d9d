#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace dlaunch {

/// Every native message is a frame: its length as 32 little-endian bits, then that many bytes.
inline constexpr std::size_t frame_header_bytes = 4;

/// Fills in the header, for which `frame` has room at its front. `sent_apart` counts the body's bytes that it lacks.
inline void seal_frame(std::string& frame, std::size_t sent_apart = 0) {
    const std::size_t length = frame.size() - frame_header_bytes + sent_apart;
    for (std::size_t index = 0; index < frame_header_bytes; ++index) {
        frame[index] = static_cast<char>(length >> (8 * index));
    }
}

/// The length of the frame's body, once its header has arrived.
[[nodiscard]] inline std::optional<std::size_t> frame_length(std::string_view bytes) {
    if (bytes.size() < frame_header_bytes) return std::nullopt;
    std::size_t length = 0;
    for (std::size_t index = 0; index < frame_header_bytes; ++index) {
        length |= std::size_t{static_cast<unsigned char>(bytes[index])} << (8 * index);
    }
    return length;
}

/// Removes a whole frame from the front of `bytes` and returns its body.
[[nodiscard]] inline std::optional<std::string_view> take_frame(std::string_view& bytes) {
    const auto length = frame_length(bytes);
    if (!length || bytes.size() - frame_header_bytes < *length) return std::nullopt;
    const std::string_view body = bytes.substr(frame_header_bytes, *length);
    bytes.remove_prefix(frame_header_bytes + *length);
    return body;
}

}  // namespace dlaunch
