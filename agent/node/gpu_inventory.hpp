#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace dlaunch {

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

/// `root` is where /proc and /dev are found.
[[nodiscard]] GpuInventory read_driver_files(const std::filesystem::path& root);

[[nodiscard]] std::string encode_inventory(const GpuInventory& inventory);
[[nodiscard]] std::optional<GpuInventory> decode_inventory(std::string_view frame);

}  // namespace dlaunch
