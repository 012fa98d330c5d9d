// A stand-in for libnvidia-ml.so.1. STAND_IN_GPUS lists one word for each GPU: ok, busy, lost, unknown, denied,
// mig, unsliced (MIG mode without instances) or other (another model). "hang", "hang-loading" and "crash" make the
// whole library do so. If STAND_IN_LATER names a file, the words in it take their place once it exists. For a GPU at
// work there are also: capped (idle and at its power limit), hot, braked, slowed, ecc, remap, reset and reboot.

#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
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

std::string all_words() {
    std::ifstream later{setting("STAND_IN_LATER", "")};
    std::string words;
    return std::getline(later, words) ? words : setting("STAND_IN_GPUS", "");
}

std::vector<std::string> gpus() {
    std::vector<std::string> kinds;
    std::istringstream list{all_words()};
    for (std::string kind; list >> kind;) kinds.push_back(kind);
    return kinds;
}

int give(const std::string& text, char* buffer, unsigned size) {
    return std::snprintf(buffer, size, "%s", text.c_str()) < 0 ? 1 : 0;
}

[[gnu::constructor]] void on_loading() {
    if (all_words() == "hang-loading") ::pause();
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
    if (all_words() == "hang") ::pause();
    if (all_words() == "crash") return std::raise(SIGKILL);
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

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Handle* handle) {
    return nvmlDeviceGetHandleByIndex_v2(static_cast<unsigned>(std::stoi(std::string{bus_id}.substr(5)) - 1), handle);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Handle gpu, std::uint64_t* reasons) {
    std::map<std::string, std::uint64_t> bits{{"capped", 0x5}, {"hot", 0x48}, {"braked", 0x88}, {"slowed", 0x8}};
    *reasons = bits[gpus().at(number_of(gpu))];
    return 0;
}

int nvmlDeviceGetTotalEccErrors(Handle gpu, int uncorrected, int since_manufacture, std::uint64_t* count) {
    *count = uncorrected != 1 || since_manufacture != 0 || gpus().at(number_of(gpu)) == "ecc" ? 2 : 0;
    return 0;
}

int nvmlDeviceGetRemappedRows(Handle gpu, unsigned* corrected, unsigned* uncorrected, unsigned* pending,
                              unsigned* failed) {
    *corrected = *uncorrected = 1;
    *pending = gpus().at(number_of(gpu)) == "remap" ? 1 : 0;
    *failed = 0;
    return 0;
}

int nvmlDeviceGetFieldValues(Handle gpu, int /*count*/, void* values) {
    struct Field {
        unsigned id, scope;
        std::int64_t time, latency;
        int type, status;
        std::uint64_t value;
    } field{};
    std::memcpy(&field, values, sizeof field);
    std::map<std::string, std::uint64_t> actions{{"reset", 1}, {"reboot", 2}};
    field.status = field.id == 230 ? 0 : 3;
    field.value = actions[gpus().at(number_of(gpu))];
    std::memcpy(values, &field, sizeof field);
    return 0;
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
