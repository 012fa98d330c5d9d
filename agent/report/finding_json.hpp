#pragma once

// Heavy: for source files that write JSON.

#include "common/json.hpp"
#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

[[nodiscard]] inline Json describe_finding(const WatchFinding& finding) {
    return {{"verdict", name_of(finding.kind)},
            {"ranks", finding.ranks},
            {"headline", finding.headline},
            {"details", or_null(finding.details)}};
}

}  // namespace dlaunch
