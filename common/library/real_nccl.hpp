#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include "common/library/nccl_bootstrap.hpp"

namespace dlaunch {

/// Owns one communicator, and aborts it if it has not been closed.
class RealNccl : public NcclCalls {
public:
    RealNccl() = default;
    ~RealNccl() override { RealNccl::abort(); }
    RealNccl(const RealNccl&) = delete;
    RealNccl& operator=(const RealNccl&) = delete;

    void select_device(int device) override;
    [[nodiscard]] std::string make_id() override;
    void begin_init(int world_size, int rank, const std::vector<std::string>& ids) override;
    [[nodiscard]] bool is_ready() override;
    void abort() noexcept override;

    /// Waits out ncclInProgress.
    void complete(ncclResult_t result, Duration timeout);
    void close(Duration timeout);

    [[nodiscard]] ncclComm_t communicator() const { return communicator_; }

private:
    void require(ncclResult_t result, std::string_view call) const;

    ncclComm_t communicator_ = nullptr;
};

/// Throws an Error that names the call.
void require_cuda(cudaError_t result, std::string_view call);

}  // namespace dlaunch
