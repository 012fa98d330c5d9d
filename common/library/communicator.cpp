#include <climits>
#include <exception>

#include "common/library/real_nccl.hpp"
#include "common/os/environment.hpp"
#include "dlaunch/nccl.hpp"

namespace dlaunch {

Communicator::Communicator(StoreClient& store, const CommunicatorOptions& options)
    : nccl_{std::make_unique<RealNccl>()}, timeout_{options.timeout} {
    // NCCL_COMM_ID gives every process the same id, so there can be only one root.
    const bool fixed_id = lookup(current_environment(), "NCCL_COMM_ID").has_value();
    bootstrap_nccl(*nccl_, store, this_rank(), options.timeout, fixed_id ? INT_MAX : options.ranks_per_root);
}

Communicator::~Communicator() {
    try {
        if (std::uncaught_exceptions() == 0) nccl_->close(timeout_);
    } catch (const std::exception&) {
        nccl_->abort();
    }
}

ncclComm_t Communicator::get() const { return nccl_->communicator(); }

void Communicator::check(ncclResult_t result) {
    try {
        nccl_->complete(result, timeout_);
    } catch (const Error&) {
        nccl_->abort();
        throw;
    }
}

}  // namespace dlaunch
