#include <cstdint>

#include "agent/mpi/pmix_abi.hpp"
#include "common/failure.hpp"
#include "common/os/shared_library.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/schedulers/process_manager.hpp"

namespace dlaunch {
namespace {

constexpr std::uint8_t pmix_global = 3;

class Pmix final : public ProcessManager {
public:
    explicit Pmix(SharedLibrary library) : library_{std::move(library)} { call("PMIx_Init", &self_, no_info, none); }
    Pmix(const Pmix&) = delete;
    Pmix& operator=(const Pmix&) = delete;

    /// mpirun takes a task that has connected and exits without this for a crash.
    ~Pmix() override { static_cast<void>(library_.call("PMIx_Finalize", no_info, none)); }

    void put(const std::string& key, const std::string& value) override {
        pmix::Value wrapped = pmix::text_value(value.c_str());
        call("PMIx_Put", pmix_global, key.c_str(), &wrapped);
    }

    void fence() override {
        call("PMIx_Commit");
        call("PMIx_Fence", no_info, none, no_info, none);
    }

    std::string get(int rank, const std::string& key) override {
        return pmix::text_of(get_value(static_cast<std::uint32_t>(rank), key.c_str()));
    }

    int count_tasks() override {
        const std::uint32_t count = pmix::number_of(get_value(pmix::any_rank, "pmix.job.size"));
        return count <= most_members ? static_cast<int>(count) : 0;
    }

private:
    /// It is never freed: the helper process asks only during start-up.
    [[nodiscard]] pmix::Value get_value(std::uint32_t rank, const char* key) const {
        const pmix::Process owner{self_.space, rank};
        pmix::Value* value = nullptr;
        call("PMIx_Get", &owner, key, no_info, none, &value);
        return value != nullptr ? *value : pmix::Value{};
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
    pmix::Process self_;
};

}  // namespace

std::unique_ptr<ProcessManager> connect_pmix(const Environment& environment) {
    for (const std::string& name : pmix::usual_library_names(environment)) {
        if (SharedLibrary library{name, RTLD_GLOBAL | RTLD_NODELETE}) return std::make_unique<Pmix>(std::move(library));
    }
    return nullptr;
}

}  // namespace dlaunch
