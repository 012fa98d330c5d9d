#pragma once

// Words for a job that is stuck at start-up, or hangs. `status` has every rank, in order.

#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Who waits in the store, and for whom. Empty if nobody does any more.
[[nodiscard]] std::string explain_waits(const RankStatus& status, Duration waited);

/// What ranks are doing that are all silent and have not all come to the store. Empty if they have by now.
[[nodiscard]] std::string explain_silence(const RankStatus& status, Duration waited, bool hosted_store);

/// Why a rank's connection to `target` may get no answer. `target_host` is empty unless that is one of the job's nodes.
[[nodiscard]] std::string explain_unanswered(int rank, const std::string& host, const std::string& target,
                                             const std::string& target_host);

/// The verdict after --hang-timeout, with the ranks' stacks. `stopped_beating` is a rank whose heartbeat file is old.
[[nodiscard]] Verdict hang_verdict(const RankStatus& status, Duration timeout, std::optional<int> stopped_beating);

}  // namespace dlaunch
