#include "launcher/schedulers/discovery.hpp"

namespace dlaunch {

std::optional<Allocation> sge_allocation(const LaunchContext& context) {
    // ABCI lists whole nodes in the first, and sets the second as well.
    for (const char* variable : {"SGE_JOB_HOSTLIST", "PE_HOSTFILE"}) {
        if (const auto path = lookup(context.environment, variable)) {
            return allocation_of("sge", variable, read_first_column(*path, variable), context.host);
        }
    }
    return std::nullopt;
}

}  // namespace dlaunch
