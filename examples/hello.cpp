// A rank program that needs neither PyTorch nor a GPU: the ranks add up their numbers in the job's store.
//
//     dlaunch --nnodes 2 --nproc-per-node 2 --launcher local build/bin/dlaunch-hello

#include <iostream>

#include "common/environment.hpp"
#include "common/failure.hpp"
#include "common/socket.hpp"
#include "common/store_client.hpp"

int main() {
    using namespace dlaunch;
    return run_reporting_failure("dlaunch-hello", [] {
        StoreClient store = StoreClient::of_this_rank();
        const Environment environment = current_environment();
        const int rank = lookup_number(environment, "RANK").value_or(0);
        const int world_size = lookup_number(environment, "WORLD_SIZE").value_or(1);

        store.add("sum", rank);
        store.barrier("added", world_size, rank, 60s);
        const std::int64_t sum = store.add("sum", 0);

        std::cout << cat("rank ", rank, " of ", world_size, " on node ", environment.at("NODE_RANK"), " (", this_host(),
                         "): the ranks add up to ", sum, '\n');
        return sum == std::int64_t{world_size} * (world_size - 1) / 2 ? 0 : 1;
    });
}
