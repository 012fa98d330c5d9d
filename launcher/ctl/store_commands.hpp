#pragma once

#include <vector>

#include "launcher/ctl/daemon_address.hpp"

namespace dlaunch {

struct StoreCommand {
    /// set, get, add, wait, delete, list or barrier.
    std::string name;
    std::vector<std::string> keys;
    /// The value to set. Without one, standard input is read.
    std::optional<std::string> value;
    /// What to add, or the barrier's size.
    std::string number = "1";
    std::optional<int> member;
    std::string timeout;
    /// Print a value without a newline.
    bool raw = false;
};

/// Returns what to print. Throws a Failure, with code 1 for a key that is not there.
[[nodiscard]] std::string run_store_command(const StoreCommand& command, const DaemonFlags& flags);

}  // namespace dlaunch
