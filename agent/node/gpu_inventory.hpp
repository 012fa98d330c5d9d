#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/os/helper_process.hpp"

namespace dlaunch {

/// What NVML says is amiss with a GPU that is at work.
struct GpuHealth {
    /// NVML's code for why it cannot reach the GPU, or 0.
    int unreachable = 0;
    std::int64_t uncorrectable_errors = 0;
    /// Memory that has failed waits for a reset to be replaced, or cannot be.
    bool remap_pending = false;
    bool remap_failed = false;
    /// As nvmlDeviceGpuRecoveryAction_t; 0 is none.
    int recovery_action = 0;
    /// The low bits of NVML's reasons for which its clocks are held down.
    int clock_reasons = 0;
};

/// A physical GPU. Any field may be empty.
struct Gpu {
    std::string uuid;
    /// As sysfs spells it: 0000:3b:00.0.
    std::string bus_id;
    std::string model;
    /// It has fallen off the bus.
    bool lost = false;
    /// Some process computes on it.
    bool busy = false;
    std::vector<std::string> mig_slices;
    /// CUDA can then use only its slices, even if it has none.
    bool in_mig_mode = false;
    /// Only from a GpuCheck.
    GpuHealth health;
};

/// The NVIDIA GPUs that this process may open, in PCI order.
struct GpuInventory {
    std::vector<Gpu> gpus;
    std::string source;
    std::string driver;
    /// What went wrong with NVML, if it is installed.
    std::string trouble;
};

/// Asks NVML if that is installed, else /proc. Neither creates a CUDA context. It blocks.
[[nodiscard]] GpuInventory take_gpu_inventory();

/// Empty without the library. A helper process loads and calls it, since a sick driver can block either for ever.
[[nodiscard]] GpuInventory ask_nvml();

/// Asks NVML for the health of some GPUs, in such a helper process, while the caller does other work.
class GpuCheck {
public:
    /// Throws a Failure if no process can be started.
    explicit GpuCheck(const std::vector<std::string>& bus_ids);
    /// Blocks. The GPUs are those asked for, in order; or none, without NVML or with its `trouble`.
    [[nodiscard]] GpuInventory await();

private:
    TimePoint deadline_;
    HelperProcess helper_;
};

/// `root` is where /proc and /dev are found.
[[nodiscard]] GpuInventory read_driver_files(const std::filesystem::path& root);

[[nodiscard]] std::string encode_inventory(const GpuInventory& inventory);
[[nodiscard]] std::optional<GpuInventory> decode_inventory(std::string_view frame);

}  // namespace dlaunch
