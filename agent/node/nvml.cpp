#include <algorithm>
#include <array>

#include "agent/node/gpu_inventory.hpp"
#include "common/os/helper_process.hpp"
#include "common/os/shared_library.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr Duration nvml_timeout = 5s;
constexpr const char* nvml_library = "libnvidia-ml.so.1";

// NVML's own numbers and layout, so that building dlaunch takes no CUDA.
constexpr int success = 0;
constexpr int no_permission = 4;
constexpr int not_found = 6;
constexpr int insufficient_size = 7;
constexpr int driver_not_loaded = 9;
constexpr int gpu_is_lost = 15;
constexpr int reset_required = 16;
constexpr int blocked_by_system = 17;
constexpr int version_mismatch = 18;
constexpr int uncorrected_errors = 1;
constexpr int since_driver_loaded = 0;
constexpr unsigned recovery_action_field = 230;

struct PciInfo {
    std::array<char, 36> other_fields{};
    std::array<char, 32> bus_id{};
};

struct FieldValue {
    unsigned field = 0;
    std::array<std::uint32_t, 6> other_fields{};
    int status = -1;
    alignas(8) std::array<unsigned, 2> value{};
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
            inventory.trouble = describe_failure(status);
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

    [[nodiscard]] GpuInventory check(const std::vector<std::string>& bus_ids) const {
        if (const int status = library_.call("nvmlInit_v2"); status != success)
            return {.trouble = describe_failure(status)};
        GpuInventory inventory{.source = "NVML"};
        for (const std::string& bus_id : bus_ids) {
            Handle handle = nullptr;
            const int status = library_.call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &handle);
            Gpu& gpu = inventory.gpus.emplace_back(Gpu{.bus_id = bus_id, .lost = status == gpu_is_lost});
            if (status == success) {
                read_health(handle, gpu);
            } else {
                gpu.health.unreachable = status;
            }
        }
        static_cast<void>(library_.call("nvmlShutdown"));
        return inventory;
    }

private:
    static std::string describe_failure(int status) {
        return status == version_mismatch ? "NVML and the driver differ in version"
                                          : fmt::format("NVML failed with code {}", status);
    }

    /// What a GPU or a driver does not support stays zero.
    void read_health(Handle handle, Gpu& gpu) const {
        GpuHealth& health = gpu.health;
        std::uint64_t reasons = 0;
        // Drivers before 535 have only this name.
        const int status = library_.call("nvmlDeviceGetCurrentClocksThrottleReasons", handle, &reasons);
        gpu.lost = status == gpu_is_lost;
        health.clock_reasons = static_cast<int>(reasons & 0xffffU);

        std::uint64_t errors = 0;
        if (library_.call("nvmlDeviceGetTotalEccErrors", handle, uncorrected_errors, since_driver_loaded, &errors) ==
            success)
            health.uncorrectable_errors = static_cast<std::int64_t>(errors);

        unsigned rows = 0;
        unsigned pending = 0;
        unsigned failed = 0;
        // GPUs before the A100 retire whole pages instead.
        if (library_.call("nvmlDeviceGetRemappedRows", handle, &rows, &rows, &pending, &failed) == success ||
            library_.call("nvmlDeviceGetRetiredPagesPendingStatus", handle, &pending) == success) {
            health.remap_pending = pending != 0;
            health.remap_failed = failed != 0;
        }

        FieldValue action{recovery_action_field};
        if (library_.call("nvmlDeviceGetFieldValues", handle, 1, static_cast<void*>(&action)) == success &&
            action.status == success)
            health.recovery_action = static_cast<int>(action.value.front());
        if (status == reset_required) health.recovery_action = std::max(health.recovery_action, 1);
    }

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

/// Only for a helper process.
std::string answer_with_nvml(const std::function<GpuInventory(const Nvml&)>& question) {
    const SharedLibrary library{nvml_library};
    return encode_inventory(library ? question(Nvml{library}) : GpuInventory{});
}

GpuInventory await_nvml(HelperProcess& helper, TimePoint deadline) {
    const auto answer = helper.await(deadline);
    if (!answer) return GpuInventory{.trouble = fmt::format("NVML did not answer in {}", describe(nvml_timeout))};
    return decode_inventory(*answer).value_or(GpuInventory{.trouble = "NVML crashed"});
}

}  // namespace

GpuInventory ask_nvml() {
    if (!SharedLibrary::is_installed(nvml_library)) return {};
    HelperProcess helper{[] { return answer_with_nvml(&Nvml::inventory); }};
    return await_nvml(helper, Clock::now() + nvml_timeout);
}

GpuCheck::GpuCheck(const std::vector<std::string>& bus_ids)
    : deadline_{Clock::now() + nvml_timeout},
      helper_{[&] { return answer_with_nvml([&](const Nvml& nvml) { return nvml.check(bus_ids); }); }} {}

GpuInventory GpuCheck::await() { return await_nvml(helper_, deadline_); }

}  // namespace dlaunch
