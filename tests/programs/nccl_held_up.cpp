// nccl_held_up missing|astray: after a few collectives, rank 2 never comes to the next, or begins another.

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <dlaunch/nccl.hpp>
#include <iostream>
#include <string_view>

int main(int count, char** arguments) try {
    if (count != 2) throw std::runtime_error{"give the trouble"};
    auto store = dlaunch::StoreClient::of_this_rank();
    dlaunch::Communicator nccl{store};
    void* buffer = nullptr;
    if (cudaMalloc(&buffer, sizeof(int)) != cudaSuccess) throw std::runtime_error{"no memory on the GPU"};
    const auto all_reduce = [&] {
        nccl.check(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, nccl.get(), nullptr));
    };
    const auto broadcast = [&] { nccl.check(ncclBroadcast(buffer, buffer, 1, ncclInt, 0, nccl.get(), nullptr)); };

    // The first of each kind connects the ranks, and would block before it is counted.
    broadcast();
    all_reduce();
    if (cudaDeviceSynchronize() != cudaSuccess) throw std::runtime_error{"the first collectives failed"};
    if (dlaunch::this_rank().rank != 2) {
        all_reduce();
    } else if (std::string_view{arguments[1]} == "astray") {
        broadcast();
    }
    ::pause();
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
