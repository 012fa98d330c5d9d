#pragma once

// Words for a job that is stuck at start-up. `news` has every rank, in order.

#include <string>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// Who waits in the store, and for whom. Empty if nobody does any more.
[[nodiscard]] std::string explain_waits(const RankStatus& status, Duration waited);

/// For ranks that are all silent and have not all come to the store. Empty if they have by now.
[[nodiscard]] std::string explain_silence(const RankStatus& status, Duration waited, bool hosted_store);

}  // namespace dlaunch
