#pragma once

#include <cstdint>

namespace dlaunch {

/// What one process will hold open. Running out halfway would stall a job, so it is counted beforehand.
struct DescriptorNeeds {
    std::int64_t own_ranks = 0;
    bool ranks_have_terminals = false;
    std::int64_t store_clients = 0;
    /// Links and starters' pipes.
    std::int64_t for_agents = 0;
};

/// Throws a Failure with the numbers if the limit on open files is too low.
void require_descriptors(const DescriptorNeeds& needs);

/// Raises this process's soft limit on open files to what its ranks are to inherit. Call it before making a Keeper.
void raise_ranks_descriptor_limit();

}  // namespace dlaunch
