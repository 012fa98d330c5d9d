#include <array>

#include "agent/node/gpu_inventory.hpp"
#include "common/os/helper_process.hpp"
#include "common/os/shared_library.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr Duration nvml_timeout = 5s;

// NVML's own numbers and layout, so that building dlaunch takes no CUDA.
constexpr int success = 0;
constexpr int no_permission = 4;
constexpr int not_found = 6;
constexpr int insufficient_size = 7;
constexpr int driver_not_loaded = 9;
constexpr int gpu_is_lost = 15;
constexpr int blocked_by_system = 17;
constexpr int version_mismatch = 18;

struct PciInfo {
    std::array<char, 36> other_fields{};
    std::array<char, 32> bus_id{};
};

using Handle = void*;

class Nvml {
public:
    explicit Nvml(const SharedLibrary& library) : library_{library} {}

    [[nodiscard]] GpuInventory inventory() const {
        GpuInventory inventory{.source = "NVML"};
        unsigned count = 0;
        int status = library_.call("nvmlInit_v2");
        if (status == success) status = library_.call("nvmlDeviceGetCount_v2", &count);
        // Images that are shared with CPU nodes have the library but no driver.
        if (status == driver_not_loaded) return inventory;
        if (status != success) {
            inventory.trouble = status == version_mismatch ? "NVML and the driver differ in version"
                                                           : fmt::format("NVML failed with code {}", status);
            return inventory;
        }
        inventory.driver = text("nvmlSystemGetDriverVersion");
        for (unsigned index = 0; index < count; ++index) {
            Handle handle = nullptr;
            status = library_.call("nvmlDeviceGetHandleByIndex_v2", index, &handle);
            if (status == no_permission || status == not_found || status == blocked_by_system) continue;
            // A GPU that has fallen off the bus often gives "unknown error" here, and not "lost".
            inventory.gpus.push_back(status == success ? examine(handle) : Gpu{.lost = true});
        }
        static_cast<void>(library_.call("nvmlShutdown"));
        return inventory;
    }

private:
    template <class... Handles>
    std::string text(const char* function, Handles... handles) const {
        std::array<char, 97> buffer{};
        return library_.call(function, handles..., buffer.data(), unsigned{buffer.size() - 1}) == success
                   ? buffer.data()
                   : "";
    }

    [[nodiscard]] Gpu examine(Handle handle) const {
        Gpu gpu{.uuid = text("nvmlDeviceGetUUID", handle), .model = text("nvmlDeviceGetName", handle)};
        PciInfo pci;
        const int pci_status = library_.call("nvmlDeviceGetPciInfo_v3", handle, static_cast<void*>(&pci));
        pci.bus_id.back() = '\0';
        gpu.bus_id = lower_case(pci.bus_id.data());
        // NVML pads the domain to eight digits, and sysfs to four.
        while (gpu.bus_id.size() > 12 && gpu.bus_id.front() == '0') gpu.bus_id.erase(0, 1);

        // Asked for none, it says whether there are more.
        unsigned processes = 0;
        const int process_status =
            library_.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, &processes, Handle{});
        gpu.busy = process_status == insufficient_size;
        gpu.lost = pci_status == gpu_is_lost || process_status == gpu_is_lost;
        unsigned mode = 0;
        unsigned pending_mode = 0;
        gpu.in_mig_mode = library_.call("nvmlDeviceGetMigMode", handle, &mode, &pending_mode) == success && mode == 1;
        if (gpu.in_mig_mode) gpu.mig_slices = mig_slices(handle);
        return gpu;
    }

    [[nodiscard]] std::vector<std::string> mig_slices(Handle handle) const {
        unsigned most = 0;
        std::vector<std::string> slices;
        if (library_.call("nvmlDeviceGetMaxMigDeviceCount", handle, &most) != success) return slices;
        for (unsigned index = 0; index < most; ++index) {
            Handle slice = nullptr;
            if (library_.call("nvmlDeviceGetMigDeviceHandleByIndex", handle, index, &slice) == success) {
                slices.push_back(text("nvmlDeviceGetUUID", slice));
            }
        }
        return slices;
    }

    const SharedLibrary& library_;
};

}  // namespace

GpuInventory ask_nvml() {
    const std::string name = "libnvidia-ml.so.1";
    if (!SharedLibrary::is_installed(name)) return {};
    HelperProcess helper{[&] {
        const SharedLibrary library{name};
        return encode_inventory(library ? Nvml{library}.inventory() : GpuInventory{});
    }};
    const auto answer = helper.await(Clock::now() + nvml_timeout);
    if (!answer) return GpuInventory{.trouble = fmt::format("NVML did not answer in {}", describe(nvml_timeout))};
    return decode_inventory(*answer).value_or(GpuInventory{.trouble = "NVML crashed"});
}

}  // namespace dlaunch
