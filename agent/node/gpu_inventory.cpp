#include "agent/node/gpu_inventory.hpp"

#include <unistd.h>

#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

std::string field(const std::string& information, std::string_view label) {
    for (const std::string& line : split(information, '\n')) {
        if (line.starts_with(label)) return std::string{trim(std::string_view{line}.substr(label.size()))};
    }
    return {};
}

}  // namespace

GpuInventory read_driver_files(const std::filesystem::path& root) {
    GpuInventory inventory{.source = "/proc/driver/nvidia"};
    const std::filesystem::path folder = root / "proc/driver/nvidia/gpus";
    for (const std::string& bus_id : list_folder(folder)) {
        const std::string information = read_file(folder / bus_id / "information").value_or("");
        // /proc lists all of the host's GPUs, also those that a container or a cgroup withholds.
        if (::access((root / ("dev/nvidia" + field(information, "Device Minor:"))).c_str(), R_OK | W_OK) != 0) continue;
        const std::string uuid = field(information, "GPU UUID:");  // Question marks until the GPU is initialised.
        inventory.gpus.push_back(
            {uuid.find('?') == std::string::npos ? uuid : "", bus_id, field(information, "Model:")});
    }
    return inventory;
}

GpuInventory take_gpu_inventory() {
    GpuInventory answer = ask_nvml();
    if (!answer.gpus.empty()) return answer;
    GpuInventory inventory = read_driver_files("/");
    inventory.trouble = answer.trouble;
    return inventory;
}

}  // namespace dlaunch
