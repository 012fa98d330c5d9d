#pragma once

#include <filesystem>

#include "common/net/interfaces.hpp"
#include "common/os/environment.hpp"
#include "common/protocol/node_report.hpp"

// What a node can find wrong with itself, GPUs aside.

namespace dlaunch {

/// NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME that matches nothing.
void check_interface_choices(const Environment& environment, NodeReport& report);

[[nodiscard]] bool has_infiniband(const std::filesystem::path& root);

/// Locked memory where there is InfiniBand, and the size of /dev/shm. `root` is where /sys and /dev are found.
void check_limits(const std::filesystem::path& root, NodeReport& report);

// Facts for the daemon to compare with the other nodes'.
void report_mtu(const std::vector<Interface>& interfaces, const Environment& environment, NodeReport& report);
void report_program_hash(const std::string& name, const std::filesystem::path& file, NodeReport& report);

}  // namespace dlaunch
