#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "agent/node/gpu_inventory.hpp"
#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

/// The GPUs of this node's ranks, by bus id. The names are those of CUDA_VISIBLE_DEVICES.
using GpuNames = std::map<std::string, std::string>;

/// What is amiss in the answer of a GpuCheck. A GPU that is idle, or held to its power limit, is not.
[[nodiscard]] std::vector<NodeEvidence> describe_gpu_health(const GpuInventory& checked, const GpuNames& names);

/// The records of /dev/kmsg that tell of an Xid. None where only root may read it, as on most clusters.
[[nodiscard]] std::vector<std::string> read_xid_records();

/// Each GPU's Xids since that time. NVML tells of one only to a process that was waiting for it.
[[nodiscard]] std::vector<NodeEvidence> describe_xids(const std::vector<std::string>& records, const GpuNames& names,
                                                      TimePoint since);

/// A line about the first GPU that no job can use before a reset or a repair. Empty if there is none.
[[nodiscard]] std::string find_fatal_gpu_fault(const GpuInventory& checked, const std::vector<std::string>& xid_records,
                                               const GpuNames& names, TimePoint since);

}  // namespace dlaunch
