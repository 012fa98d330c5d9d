#pragma once

#include <functional>
#include <string>

namespace dlaunch {

/// What the server of either protocol tells and asks of its owner.
struct MpiEvents {
    std::function<void(int rank)> initialized;
    std::function<void(int rank)> finalized;
    /// The rank waits to be stopped.
    std::function<void(int rank, int code)> aborted;
    /// All ranks here have come to a fence. `done` is to get the bytes of all nodes.
    std::function<void(std::string bytes, std::function<void(std::string)> done)> fence;
    /// The ranks cannot be served.
    std::function<void(const std::string& why)> failed;
};

}  // namespace dlaunch
