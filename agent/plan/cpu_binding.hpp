#pragma once

#include <sys/types.h>

#include <vector>

#include "agent/node/gpus.hpp"
#include "agent/node/topology.hpp"
#include "agent/plan/spec.hpp"

namespace dlaunch {

/// The CPUs that a process may run on; by default this one.
[[nodiscard]] std::vector<int> allowed_cpus(pid_t process = 0);

/// The allowed CPUs near a rank's GPUs, or none if that cannot be told. `node_gpus` are all that the job
/// has on this host: two of the modes divide a NUMA node among them.
[[nodiscard]] std::vector<int> choose_cpus(BindingPolicy::Cpus mode, const Topology& topology,
                                           const std::vector<int>& allowed, const std::vector<GrantedGpu>& own_gpus,
                                           const std::vector<GrantedGpu>& node_gpus);

}  // namespace dlaunch
