#pragma once

#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Words for the ranks that were still running after others had timed out waiting for a peer.
struct LateRanks {
    std::string summary;
    std::string stacks;
    std::string whole_stacks;

    void add_to(Verdict& verdict) const;
};

/// `status` has every rank, in order. Empty if all have ended.
[[nodiscard]] std::optional<LateRanks> find_late_ranks(RankStatus status);

}  // namespace dlaunch
