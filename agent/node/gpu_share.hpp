#pragma once

#include <vector>

namespace dlaunch {

/// The part of a host's GPUs that is one agent's. It travels from a launcher, so field order is wire format.
struct GpuShare {
    int index = 0;
    int count = 1;
    /// In place of an even share: the positions, among the node's GPUs, of those to use.
    std::vector<int> positions;
};

}  // namespace dlaunch
