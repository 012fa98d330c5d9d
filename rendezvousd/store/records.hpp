#pragma once

// What a standing daemon saves of a store, beside plain values. Field order is the format on disk, which every later
// release must read: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/protocol/store_messages.hpp"

namespace dlaunch {

/// A queue as formats 1 and 2 have it.
struct QueueRecord {
    std::vector<std::string> items;
};

struct CachedReplyRecord {
    /// Higher for a later reply.
    std::int64_t serial = 0;
    StoreReply reply;
};

[[nodiscard]] std::string encode_record(QueueRecord record);
[[nodiscard]] std::string encode_record(CachedReplyRecord record);
[[nodiscard]] std::optional<QueueRecord> decode_queue_record(std::string_view bytes);
[[nodiscard]] std::optional<CachedReplyRecord> decode_reply_record(std::string_view bytes);

}  // namespace dlaunch
