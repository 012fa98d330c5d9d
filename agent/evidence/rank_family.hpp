#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

namespace dlaunch {

/// The processes of a rank that runs.
struct RankFamily {
    /// Its position among the ranks of a RankStatus.
    std::size_t index = 0;
    /// The one that does the rank's work.
    pid_t main = 0;
    std::vector<pid_t> all;
};

}  // namespace dlaunch
