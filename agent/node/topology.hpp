#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace dlaunch {

/// What CPU binding needs to know of a machine.
struct Topology {
    /// A hardware thread, and the numbers of what it belongs to.
    struct Cpu {
        int id = 0;
        int core = 0;
        int last_cache = 0;
        int numa_node = 0;
        int socket = 0;
    };
    std::vector<Cpu> cpus;
    /// The NUMA nodes near a device, by its bus id, its UUID, or hwloc's name for it such as nvml0.
    std::map<std::string, std::vector<int>> nodes_near;
};

/// Through hwloc, which is loaded only now, and honours HWLOC_XMLFILE. Empty if that is not installed.
[[nodiscard]] std::optional<Topology> load_topology();

}  // namespace dlaunch
