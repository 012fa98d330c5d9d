#pragma once

#include <nccl.h>

#include <chrono>
#include <memory>

#include "dlaunch/rank.hpp"
#include "dlaunch/store.hpp"

namespace dlaunch {

struct CommunicatorOptions {
    /// For all ranks to come and for NCCL to connect them; later, for each `check`.
    std::chrono::milliseconds timeout = std::chrono::minutes{10};
    /// A larger job gets several bootstrap roots.
    int ranks_per_root = 128;
};

class RealNccl;

/// An NCCL communicator of all the job's ranks, on this rank's GPU.
///
/// It is in NCCL's non-blocking mode, which is what lets a deadline abort it. A call on it may therefore
/// return ncclInProgress: pass every result to `check`.
class Communicator {
public:
    /// Selects the device, and returns once the communicator is ready. Every rank must make one. Throws an
    /// Error, which after a timeout names the ranks that never came.
    explicit Communicator(StoreClient& store, const CommunicatorOptions& options = {});
    /// Aborts the communicator if an exception is under way, since the other ranks may never join a clean end.
    ~Communicator();
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;

    [[nodiscard]] ncclComm_t get() const;

    /// Waits until the call has been issued. On failure, aborts the communicator and throws an Error.
    void check(ncclResult_t result);

private:
    std::unique_ptr<RealNccl> nccl_;
    std::chrono::milliseconds timeout_;
};

}  // namespace dlaunch
