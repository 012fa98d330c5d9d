#include "common/library/real_nccl.hpp"

#include <thread>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {

void require_cuda(cudaError_t result, std::string_view call) {
    if (result != cudaSuccess) throw Error{fmt::format("{} failed: {}", call, cudaGetErrorString(result))};
}

void RealNccl::require(ncclResult_t result, std::string_view call) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string_view detail = trim(ncclGetLastError(communicator_));
    throw Error{fmt::format("{} failed: {}{}{}", call, ncclGetErrorString(result), detail.empty() ? "" : ": ", detail)};
}

void RealNccl::select_device(int device) {
    require_cuda(cudaSetDevice(device), fmt::format("cudaSetDevice({})", device));
}

std::string RealNccl::make_id() {
    ncclUniqueId id{};
    require(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return {id.internal, sizeof id.internal};
}

void RealNccl::begin_init(int world_size, int rank, const std::vector<std::string>& ids) {
    std::vector<ncclUniqueId> roots(ids.size());
    for (std::size_t index = 0; index < ids.size(); ++index)
        ids[index].copy(roots[index].internal, sizeof roots[index].internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    // NCCL copies the ids before it returns.
    if (roots.size() == 1) {
        require(ncclCommInitRankConfig(&communicator_, world_size, roots.front(), rank, &config),
                "ncclCommInitRankConfig");
    } else {
        require(ncclCommInitRankScalable(&communicator_, world_size, rank, static_cast<int>(roots.size()), roots.data(),
                                         &config),
                "ncclCommInitRankScalable");
    }
}

bool RealNccl::is_ready() {
    ncclResult_t state = ncclSuccess;
    require(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    require(state, "NCCL");
    return state == ncclSuccess;
}

void RealNccl::abort() noexcept {
    if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
}

void RealNccl::complete(ncclResult_t result, Duration timeout) {
    require(result, "an NCCL call");
    const TimePoint deadline = Clock::now() + std::min(timeout, longest_duration);
    while (result == ncclInProgress && !is_ready()) {
        if (Clock::now() >= deadline)
            throw Error{fmt::format("an NCCL call was still in progress after {}; has another rank stopped?",
                                    describe(timeout))};
        std::this_thread::yield();
    }
}

void RealNccl::close(Duration timeout) {
    if (communicator_ == nullptr) return;
    complete(ncclCommFinalize(communicator_), timeout);
    ncclCommDestroy(std::exchange(communicator_, nullptr));
}

}  // namespace dlaunch
