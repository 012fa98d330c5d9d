#include "dlaunch/rank.hpp"

#include "common/failure.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

Rank this_rank() {
    const Environment environment = current_environment();
    try {
        const auto required = [&](const char* name) {
            const auto number = lookup_number(environment, name);
            if (!number) throw Error{fmt::format("{} is not set; start this program with dlaunch", name)};
            return *number;
        };
        return {.rank = required("RANK"),
                .world_size = required("WORLD_SIZE"),
                .local_rank = required("DLAUNCH_LOCAL_RANK"),
                .local_world_size = required("LOCAL_WORLD_SIZE"),
                .node_rank = required("NODE_RANK"),
                .nodes = required("NNODES"),
                .device = lookup_number(environment, "DLAUNCH_DEVICE"),
                .job_id = lookup(environment, "DLAUNCH_JOB_ID").value_or(""),
                .attempt = required("DLAUNCH_ATTEMPT")};
    } catch (const Failure& failure) {
        throw Error{failure.what()};
    }
}

}  // namespace dlaunch
