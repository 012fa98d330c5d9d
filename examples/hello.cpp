// A rank program that needs neither PyTorch nor a GPU: the ranks add up their numbers in the job's store.
//
//     dlaunch --nnodes 2 --nproc-per-node 2 --launcher local --gpu-bind none build/bin/dlaunch-hello

#include <dlaunch/rank.hpp>
#include <dlaunch/store.hpp>
#include <iostream>

int main() try {
    const dlaunch::Rank self = dlaunch::this_rank();
    auto store = dlaunch::StoreClient::of_this_rank();

    store.add("sum", self.rank);
    store.barrier("added", self.world_size, self.rank, std::chrono::minutes{1});
    const std::int64_t sum = store.add("sum", 0);

    std::cout << "rank " << self.rank << " of " << self.world_size << " on node " << self.node_rank
              << ": the ranks add up to " << sum << '\n';
    return sum == std::int64_t{self.world_size} * (self.world_size - 1) / 2 ? 0 : 1;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
