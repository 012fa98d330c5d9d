// dlaunch-nccl-check: a rank program that bootstraps NCCL, verifies an all-reduce and times it.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <thread>

#include "common/arguments.hpp"
#include "common/failure.hpp"
#include "common/library/real_nccl.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "dlaunch/nccl.hpp"

namespace dlaunch {
namespace {

using Seconds = std::chrono::duration<double>;

struct Settings {
    std::size_t bytes = 64U << 20U;
    int iterations = 10;
    int timeout_seconds = 120;
    int ranks_per_root = CommunicatorOptions{}.ranks_per_root;
};

class DeviceBuffer {
public:
    explicit DeviceBuffer(std::size_t bytes) {
        void* memory = nullptr;
        require_cuda(cudaMalloc(&memory, bytes), "cudaMalloc");
        memory_.reset(memory);
    }
    [[nodiscard]] void* get() const { return memory_.get(); }

private:
    std::unique_ptr<void, cudaError_t (*)(void*)> memory_{nullptr, cudaFree};
};

/// Differs by rank and by position, so that a lost rank and a misplaced chunk both show. Sums wrap exactly.
std::uint32_t contribution(std::uint64_t rank_numbers, std::size_t index) {
    return static_cast<std::uint32_t>(rank_numbers * (index % 1021 + 1));
}

/// cudaStreamSynchronize would wait for ever for a rank that has died.
void await_stream(Communicator& communicator, Duration timeout) {
    const TimePoint deadline = Clock::now() + timeout;
    cudaError_t progress = cudaSuccess;
    while ((progress = cudaStreamQuery(nullptr)) == cudaErrorNotReady) {
        ncclResult_t state = ncclSuccess;
        communicator.check(ncclCommGetAsyncError(communicator.get(), &state));
        communicator.check(state);
        if (Clock::now() >= deadline)
            throw Error{fmt::format("the all-reduce on {} did not finish in {}; try NCCL_DEBUG=INFO", this_host(),
                                    describe(timeout))};
        std::this_thread::yield();
    }
    require_cuda(progress, "the all-reduce");
}

void verify(const std::vector<std::uint32_t>& sums, const Rank& self) {
    const auto ranks = static_cast<std::uint64_t>(self.world_size);
    for (std::size_t index = 0; index < sums.size(); ++index) {
        const std::uint32_t expected = contribution(ranks * (ranks + 1) / 2, index);
        if (sums[index] == expected) continue;
        throw Error{
            fmt::format("rank {} on {} got a wrong sum at element {}: {}, not {}; suspect a GPU or a link, and tell an "
                        "administrator",
                        self.rank, this_host(), index, sums[index], expected)};
    }
}

void check(const Settings& settings) {
    const Rank self = this_rank();
    const Duration timeout = std::chrono::seconds{settings.timeout_seconds};
    StoreClient store = StoreClient::of_this_rank();
    // Declared first, so that the communicator is aborted before cudaFree would wait for its kernels.
    std::optional<DeviceBuffer> input;
    std::optional<DeviceBuffer> output;

    const TimePoint start = Clock::now();
    Communicator communicator{store, {timeout, settings.ranks_per_root}};
    const Seconds init_time = Clock::now() - start;

    std::vector<std::uint32_t> values(settings.bytes / sizeof(std::uint32_t));
    const std::size_t bytes = values.size() * sizeof(std::uint32_t);
    for (std::size_t index = 0; index < values.size(); ++index)
        values[index] = contribution(static_cast<std::uint64_t>(self.rank) + 1, index);
    void* const from = input.emplace(bytes).get();
    void* const to = output.emplace(bytes).get();
    require_cuda(cudaMemcpy(from, values.data(), bytes, cudaMemcpyHostToDevice), "cudaMemcpy");

    const auto all_reduce = [&](int times) {
        require_cuda(cudaMemset(to, 0, bytes), "cudaMemset");
        store.barrier("dlaunch/nccl-check", self.world_size, self.rank, timeout);
        const TimePoint began = Clock::now();
        for (int round = 0; round < times; ++round) {
            communicator.check(
                ncclAllReduce(from, to, values.size(), ncclUint32, ncclSum, communicator.get(), nullptr));
        }
        await_stream(communicator, timeout);
        const Seconds each = Seconds{Clock::now() - began} / times;
        require_cuda(cudaMemcpy(values.data(), to, bytes, cudaMemcpyDeviceToHost), "cudaMemcpy");
        verify(values, self);
        return each;
    };
    all_reduce(1);  // The first also connects the ranks.
    const Seconds each = all_reduce(settings.iterations);

    store.barrier("dlaunch/nccl-check", self.world_size, self.rank, timeout);  // Every rank's sums were right.
    if (self.rank != 0) return;
    // Each byte crosses a rank's link 2 (n - 1) / n times, as nccl-tests counts it.
    const double bus_bytes = static_cast<double>(bytes) * 2 * (self.world_size - 1) / self.world_size;
    write_all(STDOUT_FILENO,
              fmt::format("all-reduce correct on {}; init {:.2f} s; bus bandwidth {:.2f} GB/s with {} bytes\n",
                          count_of(self.world_size, "rank"), init_time.count(), bus_bytes / each.count() / 1e9, bytes));
}

int run(int argc, char** argv) {
    Settings settings;
    CLI::App app{"Checks NCCL across a job. Run it as: dlaunch dlaunch-nccl-check", argv[0]};
    with_size_unit(app.add_option("--size", settings.bytes, "Bytes to all-reduce, as in 1GiB (64MiB)"))
        ->check(CLI::Range(std::size_t{4}, SIZE_MAX).description(""));
    app.add_option("--iterations", settings.iterations, "All-reduces to time (10)")->check(CLI::PositiveNumber);
    app.add_option("--timeout", settings.timeout_seconds, "Seconds for each step (120)")->check(CLI::PositiveNumber);
    app.add_option("--ranks-per-root", settings.ranks_per_root, "Ranks for each bootstrap root (128)")
        ->check(CLI::PositiveNumber);
    if (const auto code = parse_arguments(app, {argv + 1, argv + argc})) return *code;
    check(settings);
    return 0;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("dlaunch-nccl-check", [&] { return dlaunch::run(argc, argv); });
}
