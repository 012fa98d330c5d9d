#pragma once

// The native store protocol. Field order is wire format: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// The first three are PyTorch's own limits, and hold for both protocols.
namespace store_limit {
inline constexpr std::size_t key_bytes = 8192;
inline constexpr std::size_t value_bytes = 8U << 20U;
inline constexpr std::size_t keys_per_request = 131072;
inline constexpr std::size_t message_bytes = 64U << 20U;
inline constexpr std::size_t waits_per_connection = 16;
inline constexpr std::size_t token_bytes = 64;
inline constexpr int barrier_members = 1 << 20;
}  // namespace store_limit

enum class StoreOp : int {
    set = 0,  ///< One or more keys, and as many values.
    get = 1,  ///< One or more keys.
    add = 2,
    compare_set = 3,
    append = 4,
    erase = 5,
    check = 6,
    list = 7,
    count = 8,
    queue_push = 9,
    queue_pop = 10,
    queue_length = 11,
    wait = 12,
    cancel = 13,
    barrier = 14,
};

struct StoreRequest {
    std::int64_t id = 0;
    StoreOp op = StoreOp::get;
    std::vector<std::string> keys;
    std::vector<std::string> values;
    /// What to add, the barrier's size, or the id of the request to cancel.
    std::int64_t number = 0;
    Duration timeout{};
    /// Who arrives at a barrier, from 0. Without it the barrier can count but not name.
    std::optional<int> member;
    /// Random. A write or a barrier that is sent again with it takes effect once, and gets the same reply.
    std::string token;
};

enum class StoreStatus : int { ok = 0, missing = 1, timed_out = 2, cancelled = 3, refused = 4 };

struct StoreReply {
    std::int64_t id = 0;
    StoreStatus status = StoreStatus::ok;
    std::vector<std::string> values;
    std::int64_t number = 0;
    /// For people, when the status is not ok.
    std::string reason;
};

using StoreMessage = std::variant<StoreRequest, StoreReply>;

[[nodiscard]] std::string encode_store(const StoreMessage& message);
[[nodiscard]] std::optional<StoreMessage> decode_store(std::string_view body);
/// Whether the body is an optional message that a later release added, which is to be skipped.
[[nodiscard]] bool is_later_store_message(std::string_view body);

}  // namespace dlaunch
