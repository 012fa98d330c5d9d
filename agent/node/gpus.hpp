#pragma once

#include <string>
#include <vector>

#include "agent/node/gpu_inventory.hpp"
#include "agent/node/gpu_share.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

struct GrantedGpu {
    /// As CUDA_VISIBLE_DEVICES would list it: an index, a UUID or a MIG name. It is passed on as it is.
    std::string entry;
    /// Empty if this machine cannot see what the entry names.
    Gpu device;

    [[nodiscard]] bool is_mig_slice() const { return entry.starts_with("MIG-"); }
};

/// As CUDA_VISIBLE_DEVICES would list them.
[[nodiscard]] std::string list_entries(const std::vector<GrantedGpu>& gpus);

/// The GPUs that an agent may use.
struct GpuGrant {
    std::vector<GrantedGpu> gpus;
    /// How they were found, for messages.
    std::string source;
    /// Where to list fewer of them.
    std::vector<std::string> variables{"CUDA_VISIBLE_DEVICES"};
    /// The inherited variables do not list just these, in this order, so ranks must be told.
    bool narrowed = false;
    /// What the variable means, if that is less than it seems to say.
    std::string mistyped;
};

/// False if a variable says that there are none, so that the driver need not be asked.
[[nodiscard]] bool may_have_gpus(const Environment& environment);

/// What the variables list, else all of the inventory.
[[nodiscard]] GpuGrant find_grant(const Environment& environment, const GpuInventory& inventory);

/// Throws a Failure if the share names a GPU that is not there.
[[nodiscard]] GpuGrant take_share(GpuGrant grant, const GpuShare& share);

}  // namespace dlaunch
