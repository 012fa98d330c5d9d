#include <array>
#include <cstdint>
#include <cstring>

#include "common/failure.hpp"
#include "common/os/shared_library.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/schedulers/process_manager.hpp"

namespace dlaunch {
namespace {

// The few parts of the PMIx standard's ABI that are needed, so that building dlaunch takes no MPI.

struct PmixProcess {
    std::array<char, 256> space{};
    std::uint32_t rank = 0;
};

struct PmixValue {
    std::uint16_t type = 0;
    const char* text = nullptr;
    std::array<char, 56> rest_of_union{};
};

constexpr std::uint16_t pmix_string = 3;
constexpr std::uint16_t pmix_uint32 = 14;
constexpr std::uint32_t pmix_any_rank = UINT32_MAX - 1;
constexpr std::uint8_t pmix_global = 3;

class Pmix final : public ProcessManager {
public:
    explicit Pmix(SharedLibrary library) : library_{std::move(library)} { call("PMIx_Init", &self_, no_info, none); }
    Pmix(const Pmix&) = delete;
    Pmix& operator=(const Pmix&) = delete;

    /// mpirun takes a task that has connected and exits without this for a crash.
    ~Pmix() override { static_cast<void>(library_.call("PMIx_Finalize", no_info, none)); }

    void put(const std::string& key, const std::string& value) override {
        PmixValue wrapped{pmix_string, value.c_str()};
        call("PMIx_Put", pmix_global, key.c_str(), &wrapped);
    }

    void fence() override {
        call("PMIx_Commit");
        call("PMIx_Fence", no_info, none, no_info, none);
    }

    std::string get(int rank, const std::string& key) override {
        const PmixValue* value = get_value(static_cast<std::uint32_t>(rank), key.c_str(), pmix_string);
        return value != nullptr && value->text != nullptr ? value->text : "";
    }

    int count_tasks() override {
        std::uint32_t count = 0;
        if (const PmixValue* value = get_value(pmix_any_rank, "pmix.job.size", pmix_uint32))
            std::memcpy(&count, static_cast<const void*>(&value->text), sizeof count);  // Where the union begins.
        return count <= most_members ? static_cast<int>(count) : 0;
    }

private:
    /// Null if it has another type. It is never freed: the helper process asks only during start-up.
    const PmixValue* get_value(std::uint32_t rank, const char* key, std::uint16_t type) const {
        const PmixProcess owner{self_.space, rank};
        PmixValue* value = nullptr;
        call("PMIx_Get", &owner, key, no_info, none, &value);
        return value != nullptr && value->type == type ? value : nullptr;
    }

    static constexpr const void* no_info = nullptr;
    static constexpr std::size_t none = 0;

    template <class... Arguments>
    void call(const char* name, Arguments... arguments) const {
        if (const int status = library_.call(name, arguments...); status != 0) {
            throw Failure{exit_code::cannot_run, fmt::format("{} returned {}", name, status)};
        }
    }

    SharedLibrary library_;
    PmixProcess self_;
};

}  // namespace

std::unique_ptr<ProcessManager> connect_pmix(const Environment& environment) {
    std::vector<std::string> names{"libpmix.so.2"};
    // An Open MPI outside the loader's path keeps the library beside its bin folder.
    for (const std::string& folder : split(lookup(environment, "PATH").value_or(""), ':')) {
        if (folder.starts_with('/')) names.push_back(folder + "/../lib/libpmix.so.2");
    }
    for (const std::string& name : names) {
        if (SharedLibrary library{name, RTLD_GLOBAL | RTLD_NODELETE}) return std::make_unique<Pmix>(std::move(library));
    }
    return nullptr;
}

}  // namespace dlaunch
