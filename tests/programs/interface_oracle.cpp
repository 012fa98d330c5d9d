// Prints the address that dlaunch predicts NCCL will bootstrap on, and then the one that the real NCCL does.

#include <nccl.h>

#include <iostream>

#include "agent/node/library_network.hpp"

int main() try {
    using namespace dlaunch;
    const auto predicted = predict_nccl_interface(list_interfaces(), current_environment());
    // An id holds eight bytes of magic, and then a sockaddr.
    alignas(8) ncclUniqueId id{};
    const auto actual = ncclGetUniqueId(&id) == ncclSuccess
                            ? SocketAddress::from(reinterpret_cast<const sockaddr*>(&id.internal[8]))
                            : std::nullopt;
    std::cout << (predicted ? predicted->address.text() : "none") << ' ' << (actual ? actual->address.text() : "none")
              << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
