#pragma once

#include <string>

#include "common/protocol/store_messages.hpp"
#include "rendezvousd/store/store.hpp"

namespace dlaunch {

/// What is wrong with a request; empty if it has the keys and values that its operation takes, within the limits.
[[nodiscard]] std::string find_flaw(const StoreRequest& request);

/// Carries out a flawless request that does not wait.
[[nodiscard]] StoreReply apply(Store& store, StoreRequest& request);

[[nodiscard]] StoreReply refusal(std::string_view reason);

}  // namespace dlaunch
