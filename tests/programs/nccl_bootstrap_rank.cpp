// A rank that bootstraps with NCCL's real ids. The calls that need a GPU are stand-ins, which print what they
// are given. Arguments: RANKS_PER_ROOT TIMEOUT_MS [MISBEHAVIOUR], where rank 1 is "absent", "frozen" or "slow".

#include <unistd.h>

#include "common/failure.hpp"
#include "common/library/real_nccl.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"

namespace {

using namespace dlaunch;

class WithoutGpu final : public RealNccl {
public:
    WithoutGpu(int rank, std::string misbehaviour) : rank_{rank}, misbehaviour_{std::move(misbehaviour)} {}

    void select_device(int device) override { report(fmt::format("device {}", device)); }

    std::string make_id() override {
        std::string id = RealNccl::make_id();
        report("made " + to_hex(id));
        return id;
    }

    void begin_init(int world_size, int /*rank*/, const std::vector<std::string>& ids) override {
        if (misbehaviour_ == "frozen" && rank_ == 1) ::pause();
        std::string all;
        for (const std::string& id : ids) all += ' ' + to_hex(id);
        report(fmt::format("init {}{}", world_size, all));
    }

    bool is_ready() override { return misbehaviour_.empty() || (misbehaviour_ == "slow" && rank_ != 1); }
    void abort() noexcept override { write_all(STDOUT_FILENO, "aborted\n"); }

private:
    void report(const std::string& call) const { write_all(STDOUT_FILENO, fmt::format("{} {}\n", rank_, call)); }

    int rank_;
    std::string misbehaviour_;
};

}  // namespace

int main(int argc, char** argv) {
    return run_reporting_failure("rank", [&] {
        const std::vector<std::string> arguments{argv + 1, argv + argc};
        const std::string misbehaviour = arguments.size() > 2 ? arguments[2] : "";
        const Rank self = this_rank();
        if (misbehaviour == "absent" && self.rank == 1) return 0;
        StoreClient store = StoreClient::of_this_rank();
        WithoutGpu nccl{self.rank, misbehaviour};
        // Twice, as a program with two communicators would.
        for (int call = 0; call < (misbehaviour.empty() ? 2 : 1); ++call) {
            bootstrap_nccl(nccl, store, self, Duration{std::stoi(arguments.at(1))}, std::stoi(arguments.at(0)));
        }
        return 0;
    });
}
