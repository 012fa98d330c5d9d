#pragma once

#include <string>
#include <vector>

#include "agent/spec.hpp"
#include "common/environment.hpp"

namespace dlaunch {

/// The GPUs that an agent may use.
struct GpuGrant {
    /// As CUDA_VISIBLE_DEVICES would list them: indices, UUIDs or MIG names. They are never interpreted.
    std::vector<std::string> entries;
    /// How they were found, for messages.
    std::string source;
    /// They are fewer than the agent inherited, so ranks must be told.
    bool narrowed = false;
};

/// Never touches the driver. `root` is where /proc and /dev are found.
[[nodiscard]] GpuGrant find_gpus(const Environment& environment, const std::string& root = "");

[[nodiscard]] GpuGrant take_share(GpuGrant grant, const GpuShare& share);

}  // namespace dlaunch
