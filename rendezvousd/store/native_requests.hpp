#pragma once

#include <string>

#include "common/protocol/store_messages.hpp"
#include "rendezvousd/store/store.hpp"

namespace dlaunch {

/// What is wrong with a request; empty if it has the keys and values that its operation takes, within the limits.
[[nodiscard]] std::string find_flaw(const StoreRequest& request);

/// An estimate, on the high side, of the memory that the reply to a flawless request would take.
[[nodiscard]] std::size_t reply_bytes(const Store& store, const StoreRequest& request);

/// The id of a request of which only the start has arrived. Empty until enough has.
[[nodiscard]] std::optional<std::int64_t> peek_request_id(std::string_view body);

/// Carries out a flawless request that does not wait.
[[nodiscard]] StoreReply apply(Store& store, StoreRequest& request);

[[nodiscard]] StoreReply refusal(std::string_view reason);

}  // namespace dlaunch
