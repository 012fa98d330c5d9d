#pragma once

#include <optional>
#include <string>

#include "dlaunch/error.hpp"

namespace dlaunch {

/// Who this process is in its job.
struct Rank {
    int rank = 0;
    int world_size = 1;
    /// The true index on the node, whatever LOCAL_RANK says.
    int local_rank = 0;
    int local_world_size = 1;
    int node_rank = 0;
    int nodes = 1;
    /// What to pass to cudaSetDevice; empty without GPUs.
    std::optional<int> device;
    std::string job_id;
    int attempt = 0;
};

/// Throws an Error in a process that dlaunch did not start.
[[nodiscard]] Rank this_rank();

}  // namespace dlaunch
