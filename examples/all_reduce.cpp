// Adds up one number from every rank, on the GPUs.
//
//     dlaunch build/bin/dlaunch-all-reduce

#include <cuda_runtime_api.h>

#include <dlaunch/nccl.hpp>
#include <iostream>

namespace {

void check(cudaError_t result) {
    if (result != cudaSuccess) throw std::runtime_error{cudaGetErrorString(result)};
}

}  // namespace

int main() try {
    const dlaunch::Rank self = dlaunch::this_rank();
    auto store = dlaunch::StoreClient::of_this_rank();
    dlaunch::Communicator nccl{store};  // Also selects this rank's GPU.

    int number = self.rank + 1;
    void* buffer = nullptr;
    check(cudaMalloc(&buffer, sizeof number));
    check(cudaMemcpy(buffer, &number, sizeof number, cudaMemcpyHostToDevice));
    nccl.check(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, nccl.get(), nullptr));
    check(cudaMemcpy(&number, buffer, sizeof number, cudaMemcpyDeviceToHost));
    check(cudaFree(buffer));

    std::cout << "reduced " << self.rank << " of " << self.world_size << ": " << number << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
