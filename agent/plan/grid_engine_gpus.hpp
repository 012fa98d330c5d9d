#pragma once

#include "agent/node/gpus.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Narrows all of a node's GPUs to those that Grid Engine has granted, which it names in SGE_HGR_gpu and, at most
/// sites, does not enforce. Adds a warning if the names do not tell which GPUs are meant.
[[nodiscard]] GpuGrant keep_to_grid_engine_grant(GpuGrant grant, const Environment& environment, NodeReport& report);

}  // namespace dlaunch
