#pragma once

#include <string>
#include <vector>

#include "common/time.hpp"
#include "dlaunch/rank.hpp"
#include "dlaunch/store.hpp"

namespace dlaunch {

/// All that bootstrapping asks of CUDA and NCCL, so that the rest can be tested without a GPU.
/// Each call throws an Error if it fails.
class NcclCalls {
public:
    NcclCalls() = default;
    virtual ~NcclCalls() = default;
    NcclCalls(const NcclCalls&) = delete;
    NcclCalls& operator=(const NcclCalls&) = delete;

    virtual void select_device(int device) = 0;
    /// Starts a root thread in this process, and returns the bytes that lead to it.
    [[nodiscard]] virtual std::string make_id() = 0;
    /// Returns at once.
    virtual void begin_init(int world_size, int rank, const std::vector<std::string>& ids) = 0;
    [[nodiscard]] virtual bool is_ready() = 0;
    virtual void abort() noexcept = 0;
};

/// The ranks that create ids: the first of each block that NCCL gives a root.
[[nodiscard]] std::vector<int> root_ranks(int world_size, int ranks_per_root);

/// Every rank calls it, equally often. It returns with the communicator ready, or throws with it aborted.
void bootstrap_nccl(NcclCalls& nccl, StoreClient& store, const Rank& self, Duration timeout, int ranks_per_root);

}  // namespace dlaunch
