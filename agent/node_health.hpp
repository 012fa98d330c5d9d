#pragma once

// What a node can find wrong with itself, GPUs aside.

#include "agent/survey.hpp"

namespace dlaunch {

/// NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME that matches nothing.
void check_interface_choices(const Environment& environment, NodeReport& report);

/// Locked memory where there is InfiniBand, and the size of /dev/shm. `root` is where /sys and /dev are found.
void check_limits(const std::string& root, NodeReport& report);

/// The MTU and the program's hash, for the daemon to compare with the other nodes'.
void gather_facts(const Program& program, const Survey& survey, NodeReport& report);

}  // namespace dlaunch
