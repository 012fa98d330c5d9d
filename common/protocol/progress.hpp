#pragma once

#include <string>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

struct Phase {
    std::string name;
    std::int64_t microseconds = 0;
};

/// How far a job has come, as one agent knows it. It travels to a launcher, so field order is wire format.
struct Progress {
    /// Of the latest round; -1 before the first.
    int attempt = -1;
    int restarts = 0;
    int world_size = 0;
    int nodes = 0;
    /// Of the first launch, in order.
    std::vector<Phase> phases;
    /// This node's folder, as HOST:PATH.
    std::string logs;
    /// That round is over, and the next has not begun.
    bool between_rounds = false;
};

}  // namespace dlaunch
