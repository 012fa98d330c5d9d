#pragma once

// Decodes a record from the disk, which is encoded as a message is. Like codec.hpp, this is for source files only.

#include "common/protocol/codec.hpp"

namespace dlaunch {

/// Empty unless `bytes` are exactly one frame that holds a `Kind`, which is one of the types of `Variant`.
template <class Variant, class Kind>
[[nodiscard]] std::optional<Kind> decode_record(std::string_view bytes) {
    const auto body = take_frame(bytes);
    auto record = body && bytes.empty() ? codec::decode<Variant>(*body, SIZE_MAX) : std::nullopt;
    if (!record || !std::holds_alternative<Kind>(*record)) return std::nullopt;
    return std::get<Kind>(std::move(*record));
}

}  // namespace dlaunch
