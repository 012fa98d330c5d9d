// A stand-in for libnvidia-ml.so.1. STAND_IN_GPUS lists one word for each GPU: ok, busy, lost, unknown, denied,
// mig, unsliced (MIG mode without instances) or other (another model). "hang", "hang-loading" and "crash" make the
// whole library do so.

#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Handle = void*;
constexpr std::uintptr_t slices_from = 100;

Handle handle_of(std::uintptr_t number) { return std::bit_cast<Handle>(number); }
std::uintptr_t number_of(Handle handle) { return std::bit_cast<std::uintptr_t>(handle); }

std::string setting(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : otherwise;
}

std::vector<std::string> gpus() {
    std::vector<std::string> kinds;
    std::istringstream list{setting("STAND_IN_GPUS", "")};
    for (std::string kind; list >> kind;) kinds.push_back(kind);
    return kinds;
}

int give(const std::string& text, char* buffer, unsigned size) {
    return std::snprintf(buffer, size, "%s", text.c_str()) < 0 ? 1 : 0;
}

[[gnu::constructor]] void on_loading() {
    if (setting("STAND_IN_GPUS", "") == "hang-loading") ::pause();
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
    if (setting("STAND_IN_GPUS", "") == "hang") ::pause();
    if (setting("STAND_IN_GPUS", "") == "crash") return std::raise(SIGKILL);
    return 0;
}

int nvmlShutdown() { return 0; }
int nvmlSystemGetDriverVersion(char* buffer, unsigned size) {
    return give(setting("STAND_IN_DRIVER", "570.1"), buffer, size);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
    *count = static_cast<unsigned>(gpus().size());
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* handle) {
    *handle = handle_of(index);
    if (gpus().at(index) == "lost") return 15;
    if (gpus().at(index) == "unknown") return 999;
    return gpus().at(index) == "denied" ? 4 : 0;
}

int nvmlDeviceGetUUID(Handle gpu, char* buffer, unsigned size) {
    return give((number_of(gpu) >= slices_from ? "MIG-" : "GPU-") + std::to_string(number_of(gpu)) +
                    setting("STAND_IN_SERIAL", "") + "-feed",
                buffer, size);
}

int nvmlDeviceGetName(Handle gpu, char* buffer, unsigned size) {
    return give(gpus().at(number_of(gpu)) == "other" ? "Other" : "Stand-in", buffer, size);
}

int nvmlDeviceGetPciInfo_v3(Handle gpu, void* info) {
    return give("00000000:" + std::to_string(number_of(gpu) + 1) + "B:00.0", static_cast<char*>(info) + 36, 32);
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle gpu, unsigned* count, void* /*processes*/) {
    *count = gpus().at(number_of(gpu)) == "busy" ? 1 : 0;
    return *count > 0 ? 7 : 0;
}

int nvmlDeviceGetMigMode(Handle gpu, unsigned* current, unsigned* pending) {
    *current = *pending = gpus().at(number_of(gpu)) == "mig" || gpus().at(number_of(gpu)) == "unsliced" ? 1 : 0;
    return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle /*gpu*/, unsigned* count) {
    *count = 7;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle gpu, unsigned index, Handle* slice) {
    *slice = handle_of(slices_from + 10 * number_of(gpu) + index);
    return index < 2 && gpus().at(number_of(gpu)) == "mig" ? 0 : 6;
}
}
